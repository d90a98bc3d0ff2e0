"""Functions of the covariates along which the score is balanced in the sample.

Bias arises where ``theta(x)`` and the treatment's model miss the same pattern. The treatment's networks hold
far more of such patterns in their hidden units than they dare to predict, and have never seen the outcome.
"""

import torch
from torch import Tensor

from mliv_nb.structural.learner import Learned, Split
from mliv_nb.structural.network import CHUNK, hidden_units

MOST_DIRECTIONS = 200
ROWS_PER_DIRECTION = 10  # each direction adds about one row's worth to the variance
STEP_FUNCTIONS = 300
SAMPLE = 3000


def _principal(columns: Tensor, count: int) -> Tensor:
    """Weights that turn centred columns into their leading components, uncorrelated and of variance one."""
    sizes, shapes = torch.linalg.eigh((columns.T @ columns / len(columns)).double().cpu())
    return (shapes / sizes.sqrt())[:, sizes > 1e-5 * sizes[-1].clamp(min=1e-3)].flip(1)[:, :count].to(columns)


def narrow_basis(*parts: Tensor) -> Tensor:
    """The constant, and the learned functions themselves."""
    columns = torch.cat(parts, 1)
    columns = (columns - columns.mean(0)) / columns.std(0).clamp(min=1e-6)
    return torch.cat([torch.ones_like(columns[:, :1]), columns @ _principal(columns, columns.shape[1])], 1)


def wide_basis(theta: Learned, treatment: list[Learned], split: Split) -> Tensor:
    """The leading components of the treatment's hidden units, and of steps in the covariates that matter."""
    inputs, generator = split.columns[split.features.inputs].T, split.generator
    sample = torch.randperm(len(inputs), generator=generator)[:SAMPLE].to(inputs.device)
    reach = torch.cat([each.networks.layers[0] for each in (theta, *treatment)]).norm(dim=2).mean(0).cpu()
    pairs = torch.multinomial(reach**2 + 1e-9, 2 * STEP_FUNCTIONS, True, generator=generator).view(-1, 2)
    edges = inputs[torch.randint(len(inputs), pairs.shape, generator=generator), pairs]
    members = torch.arange(0, len(theta.networks.layers[0]), 2 * len(treatment))
    networks = [
        torch.cat(layers)
        for layers in zip(
            *([w[members] for w in each.networks.layers[:4]] for each in treatment), strict=True
        )
    ]

    def features(rows: Tensor) -> Tensor:
        hidden = hidden_units(networks, rows.expand(len(networks[0]), -1, -1)).transpose(0, 1).flatten(1)
        return torch.cat([hidden, ((rows[:, pairs] > edges).sum(2) == 1).float()], 1)

    seen = features(inputs[sample])
    mean, scale = seen.mean(0), seen.std(0) + 1e-3
    scale[-STEP_FUNCTIONS:] = 5.0  # steps count for less than what the networks found
    units = len(inputs) if split.clusters is None else int(split.clusters.max()) + 1
    weights = _principal((seen - mean) / scale, min(MOST_DIRECTIONS, units // ROWS_PER_DIRECTION))
    return torch.cat([(features(rows) - mean) / scale @ weights for rows in inputs.split(CHUNK)])
