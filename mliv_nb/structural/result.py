"""The result of a deep structural model."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import torch

from mliv_nb.linear.sandwich import Errors
from mliv_nb.parallel import one_thread
from mliv_nb.results import Fit
from mliv_nb.structural.crossfit import CrossFit, Problem
from mliv_nb.structural.inference import At, Request, Targets, evaluate, read_request, score
from mliv_nb.structural.problem import Inputs

AT_BOUND = "share of best prices at a bound"


@contextmanager
def torch_work() -> Iterator[None]:
    """One thread, which suits small tensors and makes sums repeat exactly, with autograd switched on."""
    torch.get_num_threads()  # torch sets up a thread's pool on first use, which would undo the limit
    with one_thread(), torch.inference_mode(False), torch.enable_grad():
        yield


def _combine(scores: list[pd.DataFrame], errors: Errors) -> tuple[pd.Series, np.ndarray]:
    """The mean over repeats. The spread between repeats adds to its variance."""
    means = pd.DataFrame([each.mean() for each in scores])
    gaps = (means - means.mean()).to_numpy()
    within = [errors.covariance((each - each.mean()).to_numpy() / len(each)) for each in scores]
    return means.mean(), np.mean(within, axis=0) + gaps.T @ gaps / len(scores)


class DeepFit(Fit):
    """Corrected estimates of the targets, with the learned parameters behind them.

    Attributes
    ----------
    plug_in : Fit
        The uncorrected estimates, with the errors that they would have if ``theta(x)`` were known. They are
        for comparison: their intervals do not cover.
    influence : pandas.DataFrame
        Each row's score ``psi``. The estimates are its column means.
    """

    def __init__(self, inputs: Inputs, problem: Problem, fits: list[CrossFit], request: Request) -> None:
        self._inputs, self._problem, self._fits, self._request = inputs, problem, fits, request
        with torch_work():
            plug_ins, scores, checks = zip(
                *(score(request, inputs, problem, fit) for fit in fits), strict=True
            )
        self._checks = pd.DataFrame(list(checks)).mean().to_dict()
        design, errors = inputs.design, Errors.of(inputs.design)
        shared: dict[str, Any] = {"design": design, "errors": errors.label, "df": errors.df(design.n, 1)}
        shared["focus"] = scores[0].columns.tolist()
        warning = "These intervals ignore the error in theta(x), so they do not cover."
        self.plug_in = Fit("Plug-in", *_combine(list(plug_ins), errors), notes=[warning], **shared)
        self.influence = sum(scores[1:], scores[0]) / len(scores)

        params, covariance = _combine(list(scores), errors)
        notes = inputs.notes + max((fit.notes for fit in fits), key=len) + request.notes
        if self._checks.get(AT_BOUND, 0) > 0.9:
            stuck = params.index.str.contains(r"(?:^|: )(?:best_price|gain)\b")
            covariance[stuck] = covariance[:, stuck] = np.nan
            params[stuck] = self.plug_in.params[stuck]
            notes.append(
                "Nearly all best prices lie at a bound, so their mean and the gain have no interval."
            )
        super().__init__(
            f"Deep {problem.model.name.replace('_', ' ')} model", params, covariance, notes=notes, **shared
        )

    @property
    def diagnostics(self) -> dict[str, float]:
        """The plug-in beside a lone estimate, and the checks of a pricing target."""
        lone = {"Plug-in estimate": float(self.plug_in.params.iloc[0])} if len(self.params) == 1 else {}
        return lone | self._checks

    def target(self, target: Targets, at: At = None, by: str | None = None) -> "DeepFit":
        """Estimate other targets from the same learned parameters. The arguments are those of ``deep``."""
        request = read_request(target, at, by, self._inputs, self._problem)
        return DeepFit(self._inputs, self._problem, self._fits, request)

    def theta(self, rows: Any = None) -> pd.DataFrame:
        """The parameters of the fitted rows, each learned without its fold, or of a frame of new ``rows``.

        They are predictions, shrunk towards the mean, and have no intervals. A covariate beyond the fitted
        range counts as its nearest end.
        """
        with torch_work():
            if rows is None:
                values = [fit.theta(fit.u) for fit in self._fits]
            else:
                x = self._problem.x.new_tensor(self._inputs.covariates(rows) @ self._inputs.recipe)
                values = [fit.predict(x) for fit in self._fits]
        index = self._inputs.design.index if rows is None else getattr(rows, "index", None)
        return pd.DataFrame(torch.stack(values).mean(0).cpu().numpy(), index, self._problem.model.parameters)

    def values(self) -> pd.DataFrame:
        """Each fitted row's own value of the targets, such as its effect or its best price."""
        return self._values(self._request)

    def _values(self, request: Request) -> pd.DataFrame:
        with torch_work():
            found, _ = evaluate(
                request, self._inputs, self._problem, self._problem.x.new_tensor(self.theta().to_numpy())
            )
        return pd.DataFrame(
            {name: v.detach().cpu().numpy() for name, v in found.items()}, self._inputs.design.index
        )

    @property
    def heterogeneity(self) -> pd.DataFrame:
        """The learned slopes' share above zero and spread. Shrinkage makes the true spread likely wider."""
        slopes = self._values(read_request("coef", None, None, self._inputs, self._problem))
        summary = {"share positive": (slopes > 0).mean(), "sd": slopes.std()}
        return pd.DataFrame(summary | {f"{q:.0%}": slopes.quantile(q) for q in (0.1, 0.5, 0.9)})

    @property
    def training(self) -> pd.DataFrame:
        """The networks' mean loss on training and held-out rows, less that of constant parameters.

        The index is the share of training done. Each network keeps the weights of its best held-out loss.
        """
        problem, fit = self._problem, self._fits[0]
        networks = fit.learned.networks
        curves = {"training": networks.training_loss, "held out": networks.held_out_loss}
        base = fit.scale.loss(problem.y, problem.t, torch.zeros_like(fit.u)).mean()
        frame = pd.DataFrame({name: (losses.mean(1) - base).cpu().numpy() for name, losses in curves.items()})
        return frame.set_axis(pd.Index((frame.index + 1) / len(frame), name="share of training"))
