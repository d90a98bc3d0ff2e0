"""The network's last layer, refitted by Newton's method with skip connections from the covariates.

Its candidate features are the network's outputs, lines and curves in each covariate, and products of two
covariates. A group of features enters when the loss's gradient asks for it. Each group then gets its own
ridge penalty by empirical Bayes (MacKay's update), which shrinks a weak group and drops a useless one.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import chdtrc
from torch import Tensor

from mliv_nb.structural.derivatives import Loss, loss_derivatives, positive_definite
from mliv_nb.structural.features import Features

SEARCHES, ROUNDS = 7, 12  # Newton steps that may add features, and Newton steps in all
PAIRED = 60  # the most covariates whose products are searched
POOLED = 250  # the most features in a shared group
NEW_PRODUCTS = 10  # for each parameter, in each step
FIRST_PENALTY = 5.0


class Group(NamedTuple):
    """Features ``left * right`` (rows of the feature matrix) that feed one parameter under one penalty."""

    parameter: int
    left: tuple[int, ...]
    right: int = 0
    covariates: tuple[int, ...] = ()


@dataclass
class LastLayer:
    """One weight for each feature ``left * right``, which adds to the parameter that ``feeds`` marks."""

    left: list[int]
    right: list[int]
    feeds: Tensor
    weights: Tensor

    def design(self, columns: Tensor) -> Tensor:
        return (columns[self.left] * columns[self.right]).double()

    def __call__(self, columns: Tensor) -> Tensor:
        return self.design(columns).T @ (self.feeds * self.weights[:, None]).to(columns.device)


def _candidates(features: Features, columns: Tensor, slope: Tensor, a: int, used: set[int]) -> list[Group]:
    """Groups that a score test finds promising for parameter ``a``. Covariates in use face a lower bar."""
    p = len(features.lines)
    slope = ((slope - slope.mean()) / slope.std().clamp(min=1e-100)).float()
    scores = ((columns @ slope) ** 2 / columns.norm(dim=1).clamp(min=1e-6) ** 2).tolist()
    found = [
        Group(a, band.rows, covariates=(band.covariate,))
        for band in features.bands
        if chdtrc(len(band.rows), sum(scores[row] for row in band.rows))
        < (0.1 if band.covariate in used else 0.1 / p)
    ]
    found += [Group(a, (row,)) for row in range(features.count, len(columns)) if scores[row] > 4]
    paired = sorted(range(p), key=lambda j: (j not in used, -scores[features.lines[j]]))[:PAIRED]
    factors = sorted(
        [(features.inputs[j], j) for j in paired] + [(features.bends[j], j) for j in paired if j in used and j in features.bends]
    )
    rows, owner = np.array(factors).T
    weighted = columns[rows] * slope
    sums = torch.stack([weighted @ columns[rows].T, weighted**2 @ columns[rows].T ** 2]).cpu().numpy()
    chance = chdtrc(1, sums[0] ** 2 / (sums[1] + 1e-6))
    known = np.isin(owner, list(used))
    chance *= np.where(np.outer(known, known), known.sum() ** 2, len(rows) ** 2) / 2  # the number of tries
    chance[owner[:, None] >= owner] = np.inf
    best = np.unravel_index(np.argsort(chance, axis=None)[:NEW_PRODUCTS], chance.shape)
    return found + [
        Group(a, (int(rows[i]),), int(rows[j]), (int(owner[i]), int(owner[j])))
        for i, j in zip(*best, strict=True)
        if chance[i, j] < 0.2
    ]


def _shrink(gram: Tensor, pull: Tensor, member: Tensor, noise: Tensor, penalty: Tensor, free: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Choose each group's ridge penalty for a quadratic loss. Returns weights, penalties and degrees of freedom."""
    caution = 1 + CAUTION / member.sum(0)  # a small group must do more to beat chance
    for _ in range(8):
        ridge = member @ penalty
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram + ridge.diag()))
        weights = inverse @ pull
        freedom = (1 - ridge * inverse.diagonal()) @ member
        used = penalty
        penalty = (caution * noise * freedom / (weights**2 @ member + 1e-30)).clamp(1e-4, 1e12)
        penalty = torch.where(free, 1e-4, penalty)
    return weights, used, freedom


def fit_last_layer(
    loss: Loss,
    y: Tensor,
    t: Tensor,
    features: Features,
    columns: Tensor,
    varying: Tensor,
    clusters: Tensor | None,
    report: Callable[[], None],
) -> LastLayer:
    """Minimise the loss over the rows given. ``columns`` holds the features and then the network's outputs."""
    k, device = len(varying), columns.device
    learned = varying.nonzero()[:, 0].tolist()
    # Many small effects show only together, so all lines share a group, as do all first bends.
    pooled = [tuple(rows) for rows in (features.lines, features.bends.values()) if 2 < len(rows) <= POOLED]
    start = [Group(a, (0,)) for a in range(k)] + [Group(a, rows) for a in learned for rows in pooled]
    state: dict[Group, tuple[Tensor, float]] = {}
    tries: Counter[Group] = Counter()
    theta = torch.zeros(len(y), k, dtype=torch.float64, device=device)
    for step in range(ROUNDS):
        report()
        slope, curvature = loss_derivatives(loss, y, t, theta)
        used = {j for group in state for j in group.covariates}
        found = start if step <= 1 else []
        if step < SEARCHES:
            found = found + [g for a in learned for g in _candidates(features, columns, slope[:, a], a, used)]
        found = [group for group in found if group not in state and tries[group] < 2]
        tries.update(found)
        state |= {group: (torch.zeros(len(group.left), dtype=torch.float64), FIRST_PENALTY) for group in found}

        groups = sorted(state)
        sizes = [len(group.left) for group in groups]
        member = torch.eye(len(groups), dtype=torch.float64).repeat_interleave(torch.tensor(sizes), 0)
        feeds = member @ torch.eye(k, dtype=torch.float64)[[group.parameter for group in groups]]
        left = [row for group in groups for row in group.left]
        right = [group.right for group in groups for _ in group.left]
        layer = LastLayer(left, right, feeds, torch.cat([state[group][0] for group in groups]))
        design, to_parameter = layer.design(columns), feeds.to(device)
        blocks = design.split(feeds.sum(0).long().tolist())
        gram = torch.cat([block @ (design * (to_parameter @ curvature[:, a].T)).T for a, block in enumerate(blocks)]).cpu()
        if torch.linalg.cholesky_ex(gram + 5e-5 * torch.eye(len(gram))).info:
            gram = positive_definite(gram, 0.0)
        scores = design * (to_parameter @ slope.T)
        if clusters is not None:
            scores = scores.new_zeros(len(scores), int(clusters.max()) + 1).index_add_(1, clusters, scores)
        # The gradient's variance over the curvature: the noise that a group must beat, robust and clustered.
        noise = ((scores**2).sum(1).cpu() @ member) / (gram.diagonal() @ member).clamp(min=1e-12)
        free = torch.tensor([group.left == (0,) for group in groups])
        noise = noise.maximum(noise[free][[group.parameter for group in groups]])
        penalty = torch.tensor([state[group][1] for group in groups], dtype=torch.float64)
        pull = gram @ layer.weights - scores.sum(1).cpu()
        goal, penalty, freedom = _shrink(gram, pull, member, noise, penalty, free)

        def objective(weights: Tensor) -> tuple[float, Tensor]:
            theta = design.T @ (feeds * weights[:, None]).to(device)  # noqa: B023
            return float(loss(y, t, theta).sum()) + float(weights**2 @ member @ penalty) / 2, theta  # noqa: B023

        before, move = objective(layer.weights)[0], goal - layer.weights
        for _ in range(20):
            after, trial = objective(layer.weights + move)
            if after <= before:
                layer.weights, theta = layer.weights + move, trial
                break
            move = move / 2
        kept = zip(groups, layer.weights.split(sizes), penalty.tolist(), (free | (freedom > 0.02)).tolist(), strict=True)
        state = {group: (weights, ridge) for group, weights, ridge, keep in kept if keep}
        if step > 1 and float(move @ gram @ move) < STOP * float(noise[free].min()):
            break
    layer.info = (float(freedom.sum()), step, list(state))
    return layer


CAUTION, STOP = 1.0, 1.0
