"""TSLS from formula to robust error, beside pyfixest and linearmodels. Give the folder that holds the census."""

import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyfixest
from linearmodels.iv import IV2SLS

import mliv_nb as ml
from benchmarks.common import peak_megabytes, save, side_by_side
from benchmarks.linear_replication import CARD, CENSUS_30, CENSUS_180


def rivals(
    data: pd.DataFrame, formula: str, term: str, fixest: str, full_rank: str
) -> dict[str, Callable[[], float]]:
    """Each peer gets the formula that suits it best: absorbed effects for one, no redundant column for both."""
    return {
        "ours": lambda: ml.tsls(formula, data).bse[term],
        "pyfixest": lambda: pyfixest.feols(fixest, data, vcov="HC1").se()[term],
        "linearmodels": lambda: IV2SLS.from_formula(full_rank, data).fit(debiased=True).std_errors[term],
    }


def row(label: str, calls: dict[str, Callable[[], float]], repeats: int) -> dict[str, object]:
    errors: list[float] = []
    memory = {name: peak_megabytes(lambda call=call: errors.append(call())) for name, call in calls.items()}
    np.testing.assert_allclose(errors, errors[0], rtol=1e-6)
    seconds = side_by_side(calls, repeats, warm_up=False)
    peer = min(["pyfixest", "linearmodels"], key=seconds.__getitem__)
    return {
        "Model": label,
        "Ours, s": seconds["ours"],
        "Faster peer": peer,
        "Peer, s": seconds[peer],
        "Times as fast": round(seconds[peer] / seconds["ours"], 1),
        "Ours, MB": round(memory["ours"]),
        "Peer, MB": round(memory[peer]),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the peers' own deprecation warnings
    men = pd.read_csv(Path(sys.argv[1]) / "angrist_krueger_1991.csv.gz")
    quarters = pd.get_dummies(men["qob"], prefix="q", drop_first=True, dtype=float)
    by_year = pd.concat({y: quarters.mul(men["yob"] == y, axis=0) for y in men["yob"].unique()}, axis=1)
    by_state = pd.concat({s: quarters.mul(men["sob"] == s, axis=0) for s in men["sob"].unique()[1:]}, axis=1)
    dummies = pd.concat([by_year, by_state], axis=1).astype("int8")
    dummies.columns = [f"z{j}" for j in range(dummies.shape[1])]

    def census(formula: str, effects: list[str], count: int) -> dict[str, Callable[[], float]]:
        data, z = men.join(dummies.iloc[:, :count]), " + ".join(dummies.columns[:count])
        controls = " + ".join(f"C({name})" for name in effects)
        fixest = f"lwage ~ 1 | {' + '.join(effects)} | education ~ {z}"
        return rivals(data, formula, "education", fixest, f"lwage ~ 1 + {controls} + [education ~ {z}]")

    fixest_card = CARD.replace("+ [", "| ").rstrip("]")
    card = rivals(ml.datasets.load("card"), CARD, "educ", fixest_card, CARD.replace("~", "~ 1 +", 1))
    rows = [
        row("Card", card, 31),
        row("Census, 30 instruments", census(CENSUS_30, ["yob"], 30), 3),
        row("Census, 180 instruments", census(CENSUS_180, ["yob", "sob"], 180), 1),
    ]
    save("linear_speed", pd.DataFrame(rows))
