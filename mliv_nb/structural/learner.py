"""Learn parameters as functions of the covariates, for any loss, without using a row's own fold."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mliv_nb.structural.features import Features
from mliv_nb.structural.last_layer import LastLayer, fit_last_layer
from mliv_nb.structural.network import Networks, train_networks
from mliv_nb.structural.scaling import Standardised

FOLDS = 5


def stage(report: Callable[[float], None], start: float, length: float) -> Callable[[float], None]:
    """Progress reports for one part of the work."""
    return lambda done: report(start + length * done)


def rotation(*offsets: int) -> dict[int, list[int]]:
    """For each fold, the folds that it learns from: those ``offsets`` further round the circle."""
    return {i: sorted((i + offset) % FOLDS for offset in offsets) for i in range(FOLDS)}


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
    fit: Standardised,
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
        fit.loss, y, t, inputs, varying, split.fold, plans, split.generator, stage(report, 0, 0.6)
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
        part = stage(report, 0.6 + 0.4 * place / len(sources), 0.4 / len(sources))
        layer = fit_last_layer(fit, y[train], t[train], split.features, columns, varying, clusters, part)
        learned.models[i] = FoldModel(members, centres, layer, *layer(columns).aminmax(dim=0))
        learned.values[rows[i]] = learned.predict(split.columns.index_select(1, rows[i]), i)
    return learned
