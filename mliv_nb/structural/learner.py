"""Learn parameters as functions of the covariates, for any loss, without using a row's own fold."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mliv_nb.errors import InputError
from mliv_nb.structural.derivatives import Loss, loss_derivatives, positive_definite
from mliv_nb.structural.features import Features
from mliv_nb.structural.last_layer import LastLayer, fit_last_layer
from mliv_nb.structural.network import Networks, train_networks

FOLDS = 5


def rotation(*offsets: int) -> dict[int, list[int]]:
    """For each fold, the folds that it learns from: those ``offsets`` further round the circle."""
    return {i: sorted((i + offset) % FOLDS for offset in offsets) for i in range(FOLDS)}


@dataclass
class Standardised:
    """A loss in coordinates ``u``, where the best constant is 0 and mean curvature and noise are both 1.

    Learning and inference both happen in ``u``, so the units of the data never reach them.
    """

    raw_loss: Loss
    origin: Tensor
    axes: Tensor  # a slope's coordinate moves the intercept too, never the reverse
    noise: float = 1.0

    def theta(self, u: Tensor) -> Tensor:
        return torch.addmm(self.origin, u, self.axes.T)

    def loss(self, y: Tensor, t: Tensor, u: Tensor) -> Tensor:
        return self.raw_loss(y, t, self.theta(u)) / self.noise


def standardise(loss: Loss, y: Tensor, t: Tensor, start: Tensor, axes: Tensor | None = None) -> Standardised:
    """Fit constant parameters by Newton's method from ``start``; refuse a loss that does not pin them down."""
    k = len(start)
    fit = Standardised(loss, start, torch.eye(k).to(start) if axes is None else axes)
    zero = y.new_zeros(len(y), k)
    if not fit.loss(y, t, zero).isfinite().all():
        raise InputError("The loss is not finite at the start. Pass parameters={name: starting value, ...}.")
    noises = []
    for _ in range(100):
        slope, curvature = loss_derivatives(fit.loss, y, t, zero)
        mean = curvature.mean(0)
        size = mean.diagonal().abs().sqrt().clamp(min=1e-100)
        scaled = (mean / size / size[:, None]).nan_to_num(0.0)
        step = -torch.linalg.solve(positive_definite(scaled, 1e-12), slope.mean(0) / size) / size
        noises.append(float(((slope / size) ** 2).mean()))
        if not -float(step @ slope.mean(0)) > 1e-14 * noises[-1]:
            break
        before = fit.loss(y, t, zero).mean()
        lengths = (0.5**halving for halving in range(60))
        length = next((s for s in lengths if fit.loss(y, t, zero + s * step).mean() < before), 0.0)
        if not length:
            break
        fit.origin = fit.theta(length * step[None])[0]
    if not torch.linalg.eigvalsh(scaled)[0] > 1e-10 or not noises[-1] > 1e-20 * noises[0]:
        raise InputError(
            "The loss does not identify its parameters: it is flat in some direction, or fits the outcome "
            "perfectly. Drop a redundant parameter or treatment, and use a loss with a second derivative."
        )
    whiten = torch.linalg.inv(torch.linalg.cholesky(scaled).T * size).triu()
    noise = float(((slope @ whiten) ** 2).mean())
    return Standardised(loss, fit.origin, fit.axes @ whiten * noise**0.5, noise)


@dataclass
class Split:
    """The covariates' features, and one division of the rows into folds."""

    features: Features
    columns: Tensor
    fold: Tensor  # on the CPU, like the generator, so that every device makes the same draws
    clusters: Tensor | None
    generator: torch.Generator


@dataclass
class FoldModel:
    """The function that serves one fold: its networks, their last layer, and the range it was seen to take."""

    members: list[int]
    centres: Tensor
    layer: LastLayer
    low: Tensor
    high: Tensor


@dataclass
class Learned:
    """A cross-fitted function of the covariates. ``values`` holds each row's, learned without its fold."""

    features: Features
    networks: Networks
    models: dict[int, FoldModel]
    values: Tensor

    def predict(self, columns: Tensor, fold: int) -> Tensor:
        """What one fold's model says of the rows whose features are ``columns``."""
        model = self.models[fold]
        outputs = (self.networks(columns[self.features.inputs].T, model.members) - model.centres).mean(0)
        return model.layer(torch.cat([columns, outputs.T])).clamp(model.low, model.high)


def learn(
    loss: Loss,
    y: Tensor,
    t: Tensor,
    varying: Tensor,
    split: Split,
    report: Callable[[float], None],
    sources: dict[int, list[int]] | None = None,
) -> Learned:
    """Minimise a standardised loss over functions of the covariates, once for each fold.

    Each training fold is held out from one network. It stops that network's training, and shows the last
    layer how far the network can be trusted on rows that it has not seen.
    """
    sources = sources or rotation(*range(1, FOLDS))
    plans = [(tuple(f for f in folds if f != j), j) for folds in sources.values() for j in folds]
    inputs = split.columns[split.features.inputs].T.contiguous()
    networks = train_networks(
        loss, y, t, inputs, varying, split.fold, plans, split.generator, lambda done: report(done / 2)
    )
    learned = Learned(split.features, networks, {}, y.new_zeros(len(y), len(varying)))
    rows = [(split.fold == j).nonzero()[:, 0].to(y.device) for j in range(FOLDS)]
    for place, (i, folds) in enumerate(sources.items()):
        members = list(range(place * len(folds), (place + 1) * len(folds)))
        outputs = [networks(inputs[rows[j]], [member])[0] for j, member in zip(folds, members, strict=True)]
        centres = torch.stack([output.mean(0, keepdim=True) for output in outputs])
        unseen = torch.cat([output - centre for output, centre in zip(outputs, centres, strict=True)])
        train = torch.cat([rows[j] for j in folds])
        columns = torch.cat([split.columns.index_select(1, train), unseen.T])
        clusters = None if split.clusters is None else split.clusters[train].unique(return_inverse=True)[1]
        done = (1 + place / len(sources)) / 2
        layer = fit_last_layer(
            loss, y[train], t[train], split.features, columns, varying, clusters, lambda: report(done)  # noqa: B023
        )
        learned.models[i] = FoldModel(members, centres, layer, *layer(columns).aminmax(dim=0))
        learned.values[rows[i]] = learned.predict(split.columns.index_select(1, rows[i]), i)
    return learned
