"""The autograd score against closed forms, and its insensitivity to errors in theta."""

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

from mliv_nb.structural import maximise
from mliv_nb.structural.curvature import averaged
from mliv_nb.structural.derivatives import gradient, loss_derivatives
from mliv_nb.structural.models import MODELS
from mliv_nb.structural.scaling import Standardised
from mliv_nb.structural.score import Correction
from mliv_nb.structural.treatment import Assignment, representatives

N = 200
RNG = np.random.default_rng(0)
A, B, NOISE = RNG.normal(size=N), RNG.uniform(0.5, 1.5, N), RNG.normal(size=N)
POINTS, CHANCES = np.array([-1.0, 0.5, 2.0]), RNG.dirichlet([3, 3, 3], N).T
T = POINTS[RNG.integers(3, size=N)]


def pieces(name, y, t, theta, points, chances, varying=None):
    """The package's gradient, Hessian and Lambda at given parameters and a given law of t."""
    y, t, theta = (torch.tensor(v, dtype=torch.float64) for v in (y, t[:, None], theta))
    model, k = MODELS[name](y, t, ["t"]), theta.shape[1]
    raw = Standardised(model.loss, torch.zeros(k).double(), torch.eye(k).double(), 1.0, model.outcomes)
    values = torch.tensor(points)[:, None, None].expand(-1, len(y), 1)
    law = Assignment(values, torch.tensor(chances), t[:, :0])
    curvature = averaged(raw.expected_hessian, y, theta, law, lambda _: None)
    varying = torch.tensor(varying or [1] * k)
    return Correction(*loss_derivatives(model.loss, y, t, theta), curvature, varying, []), theta


def score(correction, theta, target=lambda theta: theta[:, 1]):
    theta = theta.clone().requires_grad_()
    weights = correction.weights(gradient(target(theta), theta)[..., None])[..., 0]
    return (target(theta) - (weights * correction.slope).sum(1)).detach().numpy()


def test_linear_score_weights_the_residual_by_the_treatments_surprise():
    y = A + B * T + NOISE
    mean = POINTS @ CHANCES
    expected = B + (T - mean) / (POINTS**2 @ CHANCES - mean**2) * NOISE
    assert score(*pieces("linear", y, T, np.c_[A, B], POINTS, CHANCES)) == pytest.approx(expected)


def test_binary_treatment_gives_aipw():
    e, t = CHANCES[0], (T > 0).astype(float)
    y = A + B * t + NOISE
    expected = B + t * (y - A - B) / e - (1 - t) * (y - A) / (1 - e)
    found = score(*pieces("linear", y, t, np.c_[A, B], np.array([0.0, 1.0]), np.stack([1 - e, e])))
    assert found == pytest.approx(expected)


def test_constant_slope_gives_robinsons_score():
    mean = POINTS @ CHANCES
    expected = 1 + (T - mean) * NOISE / np.mean(POINTS**2 @ CHANCES - mean**2)
    found = score(*pieces("linear", A + T + NOISE, T, np.c_[A, np.ones(N)], POINTS, CHANCES, [1, 0]))
    assert found == pytest.approx(expected)


def test_logit_score():
    y = (A + B * T + NOISE > 0).astype(float)
    p = special.expit(A + B * POINTS[:, None])
    m0, m1, m2 = (POINTS**power @ (CHANCES * p * (1 - p)) for power in range(3))
    expected = B + (m0 * T - m1) / (m0 * m2 - m1**2) * (y - special.expit(A + B * T))
    assert score(*pieces("logit", y, T, np.c_[A, B], POINTS, CHANCES)) == pytest.approx(expected)


def test_tobit_score_for_the_latent_effect():
    gamma = np.linspace(0.6, 1.6, N)
    y, index = np.maximum((A + B * T + NOISE) / gamma, 0), A + B * T
    information = np.zeros((N, 3, 3))  # Olsen's form of Amemiya's matrix
    for t, chance in zip(POINTS, CHANCES, strict=True):
        v, line = A + B * t, np.array([1, t])
        density, above = stats.norm.pdf(v), stats.norm.cdf(v)
        along = above + density * (density / stats.norm.sf(v) - v)
        across = -(v * above + density) / gamma
        information[:, :2, :2] += (chance * along)[:, None, None] * np.outer(line, line)
        information[:, :2, 2] += (chance * across)[:, None] * line
        information[:, 2, 2] += chance * ((v**2 + 2) * above + v * density) / gamma**2
    information[:, 2, :2] = information[:, :2, 2]
    pull = np.where(y > 0, index - gamma * y, stats.norm.pdf(index) / stats.norm.sf(index))
    slope = np.c_[pull, pull * T, (y > 0) * (y * (gamma * y - index) - 1 / gamma)]
    target_slope = np.c_[np.zeros(N), 1 / gamma, -B / gamma**2]
    expected = B / gamma - (target_slope * np.linalg.solve(information, slope[..., None])[..., 0]).sum(1)
    parts = pieces("tobit", y, T, np.c_[A, B, gamma], POINTS, CHANCES)
    assert score(*parts, lambda theta: theta[:, 1] / theta[:, 2]) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "mean"), [("linear", np.positive), ("logit", special.expit), ("poisson", np.exp)]
)
def test_mean_score_does_not_move_to_first_order(name, mean):
    def population(error):
        """Exact over t and y, since the score is linear in y."""
        theta = np.c_[A + error * np.cos(A), B + error * (1 + A**2) / 3]
        copies = np.tile(theta, (3, 1))
        t = np.repeat(POINTS, N)
        y = mean(np.tile(A, 3) + np.tile(B, 3) * t)
        psi = score(*pieces(name, y, t, copies, POINTS, np.tile(CHANCES, 3)), lambda theta: theta[:, 1] ** 2)
        return (psi * CHANCES.ravel()).sum() / N, np.mean(theta[:, 1] ** 2)

    assert population(0.0)[0] == pytest.approx(np.mean(B**2))
    corrected, plug_in = (np.array(population(1e-4)) - population(-1e-4)) / 2e-4
    assert abs(corrected) < 1e-5
    assert plug_in > 1


def test_balancing_makes_the_sample_score_exact_along_its_bases():
    def estimate(shift, balance):
        parts = pieces("linear", A + B * T + NOISE, T, np.c_[A, B] + shift, POINTS, CHANCES)
        correction, theta = parts
        correction.bases = [torch.ones(N, 1).double()] * 2
        target_slope = torch.tensor([0.0, 1.0]).double().expand(N, 2)[..., None]
        return (
            float(correction.scores(theta[:, 1:], target_slope).mean()) if balance else score(*parts).mean()
        )

    assert estimate(0.7, balance=True) == pytest.approx(estimate(0.0, balance=True))
    assert estimate(0.7, balance=False) != pytest.approx(estimate(0.0, balance=False))


def test_tobit_mean_is_the_integral():
    theta, t = torch.tensor([[0.3, -0.5, 0.8]]).double(), torch.tensor([[1.2], [0.0]]).double()
    model = MODELS["tobit"](t[:, 0], t, ["t"])
    expected = integrate.quad(lambda y: y * stats.norm.pdf(y, -0.3 / 0.8, 1 / 0.8), 0, np.inf)[0]
    assert float(model.mean(t[:1], theta)) == pytest.approx(expected)


def test_representatives_keep_mean_and_covariance():
    sample = np.c_[np.exp(A), A + 100 * B]
    points, weights = (part.numpy() for part in representatives(torch.tensor(sample)))
    assert len(points) < N
    assert weights @ points == pytest.approx(sample.mean(0))
    assert np.cov(points.T, aweights=weights, ddof=0) == pytest.approx(np.cov(sample.T, ddof=0))


def test_best_price_and_its_derivative_match_the_lambert_solution():
    a, b = torch.tensor(A), torch.tensor(-B, requires_grad=True)
    price = maximise(lambda r: r * torch.sigmoid(a + b * r), 0.1, 2.0)
    free = (1 + special.lambertw(np.exp(A - 1)).real) / B
    assert 0.1 < np.mean(free > 2) < 0.9
    assert price.detach().numpy() == pytest.approx(np.minimum(free, 2))
    assert gradient(price, b).detach().numpy() == pytest.approx(np.where(free < 2, free / B, 0))
