"""What every estimator of ``y = x b + w'beta + u`` needs when ``x`` is known only on labelled rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mliv_nb import learners
from mliv_nb.errors import InputError, listing, whole_number
from mliv_nb.folds import make_folds
from mliv_nb.inputs.block import Block, require_room
from mliv_nb.inputs.design import FEWEST_CLUSTERS, build_design
from mliv_nb.inputs.formula import Roles
from mliv_nb.linear.sandwich import Errors
from mliv_nb.linear.solver import LinearSystem, Solution
from mliv_nb.linear.span import Span
from mliv_nb.parallel import one_thread
from mliv_nb.predicted.estimate import Estimate
from mliv_nb.predicted.result import PredictedFit
from mliv_nb.progress import Progress, Tracker

SPARE_ROWS = 20  # labelled rows needed beyond the number of coefficients
FOLDS = 5
_UNLIKE = 3.5  # a t-statistic that random labelling passes about once in 2,000 times


class Problem:
    """The cleaned rows of one call. ``notes``, ``checks`` and ``prediction`` collect what the fit will show."""

    def __init__(self, formula: str | Roles, data: Any, cluster: str | None) -> None:
        self.design = design = build_design(formula, data, cluster=cluster, unlabelled=True)
        if design.treatments.width != 1 or not design.instruments.width:
            raise InputError("Name the covariate and the features that predict it: 'y ~ w + [x ~ f1 + f2]'.")
        if not design.specification.intercept:
            raise InputError("A prediction can be off by a constant, so the formula must keep its intercept.")
        self.name, self.x, self.y = design.treatments.names[0], design.treatments.dense()[:, 0], design.y
        self.labelled, self.errors = ~np.isnan(self.x), Errors.of(design)
        require_room(design.n, 6 * design.controls.width)  # several regressions' influence values at once
        span = Span(design.controls)
        if span.absorbed:
            raise InputError(f"{span.absorbed!r} has too many levels for labelled rows to cover. Merge some.")
        self.controls = design.controls.select(np.isin(np.arange(design.controls.width), span.kept))
        self.notes = [f"Dropped redundant controls: {listing(span.dropped)}."] if span.dropped else []
        self.checks: dict[str, float] = {}
        self.prediction: np.ndarray | None = None
        self.k = self.controls.width + 1
        self._require_labels()
        self.ols = self.solve(self.y, self.x, self.labelled)
        values, counts = np.unique(self.x[self.labelled], return_counts=True)
        self.levels = values if len(values) == 2 else None  # the two values of a binary covariate
        if len(values) == 2 and counts.min() < SPARE_ROWS:
            self.notes.append(
                f"Only {counts.min()} labelled rows have the rarer value of {self.name!r}, so intervals may "
                "be too short. Label more rows."
            )
        self.note_if_labels_differ(self.y, repr(design.outcome))

    def solve(self, y: np.ndarray, columns: np.ndarray | None, rows: np.ndarray) -> Solution:
        """OLS of ``y`` on the controls and ``columns``, on some of the rows."""
        regressors = Block.of(np.empty((len(y), 0)) if columns is None else columns, self.name).take(rows)
        system = LinearSystem(
            y[rows], regressors, None, self.controls.take(rows), errors=self.errors.take(rows)
        )
        return system.solve(system.d)

    def regress(self, y: np.ndarray, columns: np.ndarray | None = None, labelled: bool = False) -> Estimate:
        """The same on all rows or the labelled ones, as an estimate that can be combined with others."""
        rows = self.labelled | (not labelled)
        solution = self.solve(y, columns, rows)
        return self.estimate(solution.params.to_numpy(), solution.influence(), rows, solution.system.k)

    def mean(self, values: np.ndarray, labelled: bool = False) -> Estimate:
        """The means of some columns, on all rows or the labelled ones."""
        rows = self.labelled | (not labelled)
        values = values.reshape(len(rows), -1)[rows]
        return self.estimate(values.mean(axis=0), (values - values.mean(axis=0)) / len(values), rows)

    def estimate(self, value: np.ndarray, influence: np.ndarray, rows: np.ndarray, k: int = 1) -> Estimate:
        """Give ``influence`` its small-sample factor and zeros on other rows, and total it by cluster."""
        padded = np.zeros((len(self.y), influence.shape[1]))
        padded[rows] = influence
        factor = np.sqrt(self.errors.take(rows).correction(len(influence), k))
        return Estimate(value, self.errors.totals(padded, np.full(len(padded), factor)))

    def predict(self, learner: Any, seed: int, progress: Progress) -> np.ndarray:
        """Each row's prediction, from a model trained on the labelled rows of the other folds."""
        whole_number("seed", seed, 0)
        features = self.design.instruments
        parts = ["lightgbm", "linear"] if isinstance(learner, str) and learner == "auto" else [learner]
        with Tracker(progress, FOLDS * len(parts), f"Predicting {self.name}") as tracker, one_thread():
            if learner is not None:
                prediction, *others = (self._cross_predict(part, seed, tracker) for part in parts)
                for other in others:  # the blend that predicts the labels best
                    step, miss = (other - prediction)[self.labelled], (self.x - prediction)[self.labelled]
                    prediction += (other - prediction) * np.clip(step @ miss / (step @ step or 1), 0, 1)
            elif features.width == 1:
                prediction = features.dense()[:, 0]
            else:
                raise InputError(
                    "learner=None takes one column of ready-made predictions, as in '[x ~ guess]', not "
                    f"{listing(features.names)}. To combine several, use learner='linear'."
                )
        self.prediction = prediction
        if self.varies(prediction):
            self.refuse_copies(prediction[:, None], ["The prediction"])
            self.note_if_labels_differ(prediction, "the prediction")
            known = np.corrcoef(prediction[self.labelled], self.x[self.labelled])[0, 1]
            self.checks["prediction R2"] = float(known**2)
        return prediction

    def varies(self, prediction: np.ndarray) -> bool:
        """Whether the prediction adds anything to the controls on labelled rows."""
        left = self.ols.system.controls.residual(known := prediction[self.labelled, None])
        return bool(
            np.linalg.norm(left) > max(1e-7 * known.std(), 1e-11 * abs(known.mean())) * len(known) ** 0.5
        )

    def obstacle(self, prediction: np.ndarray | None = None) -> str | None:
        """Why unlabelled rows cannot help, if they cannot."""
        if (count := int((~self.labelled).sum())) < SPARE_ROWS + self.k:
            return f"{self.name!r} is missing on {count} rows, too few to add anything"
        if prediction is not None and not self.varies(prediction):
            return f"The prediction of {self.name!r} is constant, or the controls absorb it"
        return None

    def classes(self, prediction: np.ndarray, ready_made: bool) -> np.ndarray:
        """For a binary covariate, 1 where its higher value is the likelier, and 0 elsewhere."""
        probability = ready_made and prediction.min() >= 0 and prediction.max() <= 1
        return (prediction > (0.5 if probability else np.unique(self.x[self.labelled]).mean())).astype(float)

    def report(self, method: str, estimate: Estimate, *notes: str, df: float | None = None) -> PredictedFit:
        return self.fit(method, estimate.value, estimate.covariance, notes, df=df)

    def fall_back(self, reason: str | None = None, **extras: Any) -> PredictedFit:
        """OLS on the labelled rows, saying why if another method was asked for."""
        notes = [f"{reason}, so this is OLS on the labelled rows alone."] if reason else []
        ols, label = self.ols, self.ols.system.errors.label
        params, covariance = ols.params.to_numpy(), ols.covariance()
        return self.fit("Labelled only", params, covariance, notes, errors=label, nobs=ols.system.n, **extras)

    def fit(
        self,
        method: str,
        params: np.ndarray,
        covariance: np.ndarray | None,
        notes: Sequence[str],
        df: float | None = None,
        errors: str | None = None,
        **extras: Any,
    ) -> PredictedFit:
        known = None if self.prediction is None else pd.Series(self.prediction, self.design.index, copy=True)
        return PredictedFit(
            method,
            pd.Series(params, self.ols.params.index),
            covariance,
            design=self.design,
            errors=errors or self.errors.label,
            df=df or self.ols.df,
            notes=[*notes, *self.notes],
            labelled=self.ols.system.n,
            prediction=known,
            checks=self.checks,
            **extras,
        )

    def note_if_labels_differ(self, column: np.ndarray, what: str) -> None:
        if not self.obstacle() and abs((self.mean(column, labelled=True) - self.mean(column)).t) > _UNLIKE:
            self.notes.append(
                f"Labelled rows differ from the rest in the mean of {what}, by more than chance explains. "
                "Every method here needs the labelled rows to be a random sample."
            )

    def refuse_copies(self, columns: np.ndarray, names: Sequence[str]) -> None:
        x, known = self.x[self.labelled], columns[self.labelled]
        x, known = x - x.mean(), known - known.mean(axis=0)
        for j in np.flatnonzero((x @ known) ** 2 > (1 - 1e-9) * (x @ x) * (known**2).sum(axis=0)).tolist():
            raise InputError(
                f"{names[j]} matches {self.name!r} on every labelled row, so its error cannot be measured. "
                "If the labels were pasted or leaked into it, take them out. Otherwise label more rows."
            )

    def _cross_predict(self, learner: Any, seed: int, tracker: Tracker) -> np.ndarray:
        clusters = self.design.clusters
        prepared = learners.prepare(learner, self.design.instruments.dense(), clusters=clusters, seed=seed)
        folds = make_folds(len(self.y), FOLDS, clusters, np.random.default_rng(seed))
        prediction = learners.cross_predict(prepared, self.x, folds, tracker.advance)
        # One wild extrapolation on an unlabelled row would swamp a regression on all rows.
        prediction = prediction.clip(np.nanmin(self.x), np.nanmax(self.x))
        # A learner that finds nothing returns the other folds' mean, which would pass for signal.
        return prediction + prediction.mean() - (np.bincount(folds, prediction) / np.bincount(folds))[folds]

    def _require_labels(self) -> None:
        count, needed = int(self.labelled.sum()), self.k + SPARE_ROWS
        if count < needed:
            raise InputError(
                f"{self.name!r} is known on {count} rows, and this model needs {needed}. Label more."
            )
        groups = self.errors.take(self.labelled).groups
        if groups and groups < FEWEST_CLUSTERS:
            raise InputError(
                f"The labelled rows lie in {groups} clusters of {self.design.cluster_name!r}, and at least "
                f"{FEWEST_CLUSTERS} are needed. Label rows in more clusters."
            )
        if unseen := Span(self.controls.take(self.labelled)).dropped:
            raise InputError(
                f"The labelled rows cannot tell {listing(unseen)} from the other controls. Merge rare "
                "categories, or label some rows in each."
            )
        features = self.design.instruments
        names = [
            f"The feature {n!r}"
            for n, dummy in zip(features.names, features.is_dummy, strict=True)
            if not dummy
        ]
        self.refuse_copies(features.numeric, names)
