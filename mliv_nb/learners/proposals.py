"""Terms that no fixed dictionary could hold, because they depend on the target: jumps, and curves along an index."""

import numpy as np

from mliv_nb.learners.features import Features
from mliv_nb.learners.terms import Terms, waves

SEARCH_ROWS = 4_000  # enough to place a jump or a direction


def with_proposals(terms: Terms, features: Features, train: np.ndarray, target: np.ndarray) -> Terms:
    """The dictionary, with further terms suggested by ``target`` on the training rows."""
    x, rows = features.numeric, np.flatnonzero(train)
    rows = rows[:: 1 + len(rows) // SEARCH_ROWS]
    seen, y = x[:, rows], target[rows] / (target[rows].std() or 1)
    slopes, left = _regress(seen, y)
    proposed = Terms(terms.dense, terms.dummies, terms.groups)
    boxes = [
        box ^ box[0] for values in (y, left) for box in _boxes(x, rows, values)
    ]  # a complement is no different
    jumps = list({box.tobytes(): box for box in boxes}.values())
    proposed.offer(jumps, [[i] for i in range(len(jumps))], rivals=seen.size)
    if len(x) > 1:
        # The slopes point along an index with a rising curve, and the residual's Hessian along one with a bowl.
        bends, directions = np.linalg.eigh((seen * left) @ seen.T)
        for start in (slopes, directions[:, np.abs(bends).argmax()]):
            along = waves(_refined(start, seen, y) @ x, 12)
            proposed.offer(
                along, [range(min(cut, len(along))) for cut in (2, 4, 8, 12)], rivals=3 ** min(len(x), 9)
            )
    return proposed


def _boxes(x: np.ndarray, rows: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Indicators of the regions that one small tree marks out."""
    from sklearn.tree import DecisionTreeRegressor

    tree = (
        DecisionTreeRegressor(max_leaf_nodes=7, min_samples_leaf=10, random_state=0)
        .fit(x[:, rows].T, y)
        .tree_
    )
    paths: dict[int, list[np.ndarray]] = {0: []}  # a node's box, and those left by dropping its first splits
    for node in np.flatnonzero(tree.children_left >= 0).tolist():
        below = x[tree.feature[node]] <= tree.threshold[node]
        for child, side in [(tree.children_left[node], below), (tree.children_right[node], ~below)]:
            paths[child] = [side, *(side & box for box in paths[node])]
    return [box for path in paths.values() for box in path[: 1 if len(x) == 1 else 3]]


def _refined(direction: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Gauss-Newton steps on the direction ``a`` in ``y = g(a'x) + x'b``, with ``g`` a polynomial."""
    for _ in range(3):
        index = direction @ x
        scale = index.std() + 1e-300
        bounded = np.tanh(index / scale / 2)
        powers = np.polynomial.polynomial.polyvander(bounded, 6).T
        curve = _regress(powers[1:], y)[0]
        slope = (curve * np.arange(1, 7)) @ powers[:-1] * (1 - bounded**2) / 2
        direction = direction / scale + _regress(np.vstack([slope * x, powers[1:]]), y)[0][: len(x)]
    return direction


def _regress(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    x = x - x.mean(axis=1, keepdims=True)
    slopes = np.linalg.solve(x @ x.T + 1e-4 * len(y) * np.eye(len(x)), x @ y)
    return slopes, y - y.mean() - slopes @ x
