import numpy as np
import pandas as pd
import pytest

import mliv_nb as ml
from mliv_nb.learned import effect_weights, instrument_curve
from mliv_nb.simulate import learned
from mliv_nb.simulate.learned_draws import blurred_oracle_draws, judge_mean_draws


@pytest.mark.parametrize("name", learned.__all__)
def test_the_seed_picks_the_sample(name):
    first, again, other = (getattr(ml.simulate, name)(n=400, seed=seed) for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(first.data, again.data)
    assert len(first.data) == 400
    assert not first.data.equals(other.data)


@pytest.mark.parametrize(
    ("sample", "formula"),
    [
        (lambda n: learned.xor(n), "y ~ [d ~ propensity]"),
        (lambda n: learned.xor(n, controls=True), "y ~ w0 + w1 + [d ~ propensity]"),
        (lambda n: learned.curved_controls(n, 0.7), "y ~ w0 + I(w0**2) + [d ~ z0]"),
        (lambda n: learned.curved_controls(n, 0.7, shape="product"), "y ~ w0 * w1 + [d ~ z0]"),
        (lambda n: learned.many_judges(n, judges=10), "y ~ [d ~ C(judge)]"),
        (lambda n: learned.unequal_effects(n), "y ~ [d ~ propensity]"),
        (lambda n: learned.judge_panels(n, panels=n), "sentence ~ severity + [reversal ~ C(prosecutors)]"),
    ],
)
def test_the_right_instrument_finds_the_truth_and_ols_does_not(sample, formula):
    drawn = sample(60_000)
    ((term, truth),) = drawn.truth.items()
    iv, ols = ml.tsls(formula, drawn.data), ml.ols(formula, drawn.data)
    assert abs(iv.params[term] - truth) < 3 * iv.bse[term] < abs(ols.params[term] - truth)


@pytest.mark.parametrize("controls", [False, True])
def test_the_propensity_is_the_mean_of_the_treatment(controls):
    fit = ml.ols("d ~ propensity", learned.xor(50_000, controls).data)
    assert fit.params.tolist() == pytest.approx([0, 1], abs=0.025)


def test_effect_weights_average_one_and_explain_tsls():
    data, v = learned.unequal_effects(100_000).data, np.linspace(0.0005, 0.9995, 1000)
    linear, best = (effect_weights(data[b], data["propensity"], v) for b in ("z", "propensity"))
    assert [linear.mean(), best.mean()] == pytest.approx([1, 1], abs=0.005)
    assert linear.min() < -0.5
    assert best.min() > -1e-9
    fit = ml.tsls("y ~ [d ~ z]", data)
    assert abs(fit.params["d"] - np.mean(linear * (3 - 4 * v))) < 3 * fit.bse["d"] < 0.2


@pytest.mark.parametrize("skew", [0.0, 1.5])
def test_iv_leaves_the_best_line_only_if_the_instruments_curve_bends(skew):
    sample = learned.curved_response(200_000, bend=0.3, skew=skew)
    d = sample.data["d"]
    assert sample.truth["d"] == pytest.approx(np.polyfit(d, d + 0.3 * d**2, 1)[0], abs=0.015)
    gap = ml.tsls(sample.formula, sample.data).params["d"] - sample.truth["d"]
    assert gap == pytest.approx(0.15 * skew, abs=0.025)
    curve = instrument_curve(sample.data["z"], d)
    assert (np.polyfit(curve.index, curve, 2)[0] > 0.02) == (skew > 0)


@pytest.mark.parametrize("signal", [0.3, 1.0])
def test_r2_predicts_the_spread(signal):
    estimates, _, predicted = blurred_oracle_draws(signal)
    assert np.median(estimates) == pytest.approx(1, abs=0.03)
    assert estimates.std() == pytest.approx(predicted, rel=0.15)


def test_quick_draws_agree_with_tsls_on_judge_dummies():
    samples = [learned.many_judges(strength=0.4, seed=seed) for seed in range(15)]
    unsplit, plugged_in, split = judge_mean_draws(100, 0.4).median()
    assert unsplit == pytest.approx(
        np.median([ml.tsls(s.formula, s.data).params["d"] for s in samples]), abs=0.05
    )
    assert plugged_in == pytest.approx(0.16 / (0.16 + 1 / 5), abs=0.06)  # signal over signal plus noise
    assert split == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize(
    ("simulator", "options"),
    [
        (learned.xor, {"n": 0}),
        (learned.curved_controls, {"shape": "round"}),
        (learned.curved_controls, {"correlation": 1}),
        (learned.curved_controls, {"groups": -1}),
        (learned.many_judges, {"judges": 1}),
        (learned.judge_panels, {"panels": 0}),
        (learned.unequal_effects, {"bend": 2}),
        (learned.curved_response, {"skew": -1}),
    ],
)
def test_bad_settings_are_refused_by_name(simulator, options):
    with pytest.raises(ml.InputError, match=next(iter(options))):
        simulator(**options)
