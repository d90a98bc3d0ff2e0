"""Every tree's fit against the authors' R package, on one forest. It fails if they differ.

python -m benchmarks.predicted_reference FOLDER
"""

from pathlib import Path

import numpy as np
import pandas as pd

import mliv_nb as ml
from benchmarks.common import save
from benchmarks.predicted_designs import command_line

TOLERANCE = 1e-6


def compare(folder: Path) -> None:
    data = pd.read_csv(folder / "forestiv_input.csv.xz")
    expected = pd.read_csv(folder / "forestiv_expected.csv", index_col="tree")
    data["x"] = data["x"].where(data["part"] != "unlabeled")
    roles = ml.Roles("y", treatments=["x"], instruments=expected.index.tolist(), controls=["w1", "w2"])
    winner = expected["mse"][expected["hotelling"] < 9.4877].idxmin()  # the 95% point of chi-square(4)
    rows = []
    for loadings, rule in [("exact", "paper"), ("constant", "paper"), ("constant", "unit_free")]:
        fit = ml.forest_iv(roles, data, None, split="part", bootstrap=0, loadings=loadings, rule=rule)
        forest = fit.forest
        ours = pd.concat([forest.params, forest.std_errors.add_prefix("se_"), forest.trees], axis=1)
        ours = ours.rename(columns={"Intercept": "const", "se_Intercept": "se_const", "paper": "mse"})
        gaps = np.abs(ours.loc[expected.index, expected.columns] - expected).max(axis=1, skipna=False)
        rows.append(
            {
                "Loadings": loadings,
                "Rule": rule,
                "Trees within 1e-6": f"{(gaps < TOLERANCE).sum()} of {len(gaps)}",
                "Largest gap": f"{gaps.max():.1e}",
                "Our choice": f"{forest.chosen}: {fit.params['x']:.7f}",
                "R's choice": f"{winner}: {expected.at[winner, 'x']:.7f}",
            }
        )
        if loadings == "exact" and not ((gaps < TOLERANCE).all() and forest.chosen == winner):
            raise SystemExit(f"The fits differ from the reference: {rows[-1]}")
    save("predicted_reference", pd.DataFrame(rows))


if __name__ == "__main__":
    compare(command_line(__doc__, ["reference"])[0])
