import pytest

from benchmarks import lab as driver


@pytest.fixture(scope="session")
def browser():
    if driver.chromium_path() is None:
        pytest.skip("There is no Chromium on PATH.")  # a failure in CI: see tests/conftest.py
    with driver.chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with browser.new_context(viewport=driver.LAPTOP) as context:
        yield context.new_page()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    # Saving widget state is off by default. With it on, uploaded bytes have a way into the notebook.
    settings = driver.SETTINGS | {"@jupyter-widgets/jupyterlab-manager/plugin": {"saveState": True}}
    with driver.start_lab(tmp_path_factory.mktemp("lab") / "work", settings=settings) as lab:
        yield lab


@pytest.fixture
def lab(page, server):
    """JupyterLab, open in `page` at its launcher."""
    errors = []
    page.on("pageerror", lambda error: errors.append(error.stack))
    server.visit(page)
    yield server
    driver.stop_kernels(page)
    assert not [stack for stack in errors if "mliv-nb" in stack]
