"""Install the last commit outside the checkout in each documented way, and do the main job with it.

Each install gets a new environment, and no Node on PATH. It needs git, Chromium, the package registries and,
for environment.yml, micromamba.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable
from pathlib import Path

import pandas as pd

from benchmarks import lab
from benchmarks.common import save

CHECKOUT = Path(__file__).parents[1]
_TOOLS = "sh bash env git uname dirname realpath readlink basename sed grep mkdir rm ls ln"


def without_node(scratch: Path) -> dict[str, str]:
    """This process's environment, with a PATH of a few plain tools."""
    tools = scratch / "tools"
    tools.mkdir()
    for found in filter(None, map(shutil.which, _TOOLS.split())):
        (tools / Path(found).name).symlink_to(found)
    kept = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    return kept | {"PATH": str(tools)}


def pip_install(target: str, clone: Path, prefix: Path, environment: dict[str, str]) -> None:
    venv.create(prefix, with_pip=True)
    install = [f"{prefix}/bin/python", "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run(
        [*install, "--constraint", f"{clone}/constraints.txt", target], env=environment, check=True
    )


def from_wheel(clone: Path, prefix: Path, environment: dict[str, str]) -> None:
    """`build` makes the wheel from the sdist, so this checks both."""
    builder, built = prefix.with_name("builder"), prefix.with_name("dist")
    pip_install("build", clone, builder, environment)
    build = [f"{builder}/bin/python", "-m", "build", "--outdir", str(built), str(clone)]
    subprocess.run(build, env=environment, check=True, stdout=subprocess.DEVNULL)
    pip_install(str(next(built.glob("*.whl"))), clone, prefix, environment)


def from_git(clone: Path, prefix: Path, environment: dict[str, str]) -> None:
    pip_install(f"git+{clone.as_uri()}", clone, prefix, environment)


def from_conda(clone: Path, prefix: Path, environment: dict[str, str]) -> None:
    micromamba = shutil.which("micromamba") or sys.exit("There is no micromamba on PATH.")
    create = [micromamba, "create", "--yes", "--quiet", "--prefix", str(prefix), "--file", "environment.yml"]
    subprocess.run(create, cwd=clone, env=environment, check=True)


ROUTES: dict[str, Callable[[Path, Path, dict[str, str]], None]] = {
    "environment.yml": from_conda,
    "wheel": from_wheel,
    "git": from_git,
}
# LightGBM and torch each bring OpenMP, and have to share one process.
_VERSIONS = """
import jupyterlab, pandas, mliv_nb as ml
sample = ml.simulate.confounded(n=400, model="iv")
ml.mlss(sample.formula, sample.data, learner="lightgbm", progress=False)
ml.deep("y ~ t", sample.data, covariates="x0 + x1", progress=False)
print(jupyterlab.__version__, pandas.__version__)
"""


def try_route(route: str, scratch: Path) -> dict[str, object]:
    """Raises unless every step works."""
    clone, prefix, environment = scratch / "clone", scratch / "environment", without_node(scratch)
    subprocess.run(["git", "clone", "--quiet", CHECKOUT, clone], check=True)
    ROUTES[route](clone, prefix, environment)
    lessons = len(list(clone.glob("notebooks/*.ipynb")))
    shutil.rmtree(clone)  # so that nothing can lean on it
    environment["PATH"] = f"{prefix / 'bin'}{os.pathsep}{environment['PATH']}"
    if shutil.which("node", path=environment["PATH"]):
        raise RuntimeError(f"The {route} route brought Node.")
    versions = subprocess.check_output([prefix / "bin/python", "-c", _VERSIONS], cwd=scratch, env=environment)
    command = [str(prefix / "bin/mliv-nb")]
    with lab.chromium() as browser, lab.start_lab(scratch / "work", command, environment) as server:
        page = browser.new_page(viewport=lab.LAPTOP)
        server.visit(page)
        cards = lab.card(page, "").count()
        if cards != lessons + 1:
            raise RuntimeError(f"There are {cards} cards for {lessons} lessons and the workbench.")
        lab.check_first_lesson(page)
        lab.execute(page, "mliv-nb:workbench")
        page.locator(".mliv-workbench").wait_for()
    jupyterlab, pandas = versions.decode().split()
    return {
        "Route": route,
        "JupyterLab": jupyterlab,
        "pandas": pandas,
        "Cards": cards,
        "First lesson": "runs",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=ROUTES, help="try one route, and save nothing")
    only, rows = parser.parse_args().only, []
    for route in [only] if only else ROUTES:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(try_route(route, Path(scratch)))
        print(rows[-1], flush=True)
    if not only:
        save("installs", pd.DataFrame(rows))


if __name__ == "__main__":
    main()
