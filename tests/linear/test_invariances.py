import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import mliv_nb as ml

DATA = ml.simulate.linear_iv(200, 0.35, instruments=2).data.assign(flag=np.arange(200) % 3 == 0)
ROLES = ml.Roles("y", ["d"], ["z1", "z2"], ["w", "flag"])
pytestmark = pytest.mark.parametrize("estimator", [ml.ols, ml.tsls, ml.liml, ml.jive])
few = settings(max_examples=12)
powers = st.integers(-9, 9).map(lambda power: 10.0**power)


def numbers(fit, term="d"):
    return np.array([fit.params[term], fit.bse[term], *fit.conf_int().loc[term]])


@few
@given(st.fixed_dictionaries(dict.fromkeys(["y", "d", "z1", "w"], powers)), st.sampled_from([0, 1e3, 1e6]))
def test_units(estimator, units, shift):
    changed = DATA.assign(**{name: (DATA[name] + shift) * unit for name, unit in units.items()})
    expected = numbers(estimator(ROLES, DATA)) * units["y"] / units["d"]
    assert_allclose(numbers(estimator(ROLES, changed)), expected, rtol=1e-7)


@few
@given(
    st.permutations(list(DATA)),
    st.permutations(ROLES.instruments),
    st.permutations(ROLES.controls),
    st.integers(0, 99),
)
def test_order_of_columns_and_rows(estimator, columns, instruments, controls, seed):
    shuffled = DATA[list(columns)].sample(frac=1, random_state=seed)
    fit = estimator(ml.Roles("y", ["d"], instruments, controls), shuffled)
    assert_allclose(numbers(fit), numbers(estimator(ROLES, DATA)))


@few
@given(st.lists(st.text(min_size=1, max_size=8), min_size=6, max_size=6, unique=True))
def test_names(estimator, names):
    y, d, w, z1, z2, flag = names
    fit = estimator(ml.Roles(y, [d], [z1, z2], [w, flag]), DATA.set_axis(names, axis=1))
    assert_allclose(numbers(fit, d), numbers(estimator(ROLES, DATA)))


@few
@given(
    st.sampled_from([(0, 1), (2, 1), ("no", "yes"), ("b", "a")]), st.sampled_from([None, "category", object])
)
def test_codings(estimator, labels, dtype):
    coded = DATA.flag.map(dict(zip([False, True], labels, strict=True)))
    fit = estimator(ROLES, DATA.assign(flag=coded.astype(dtype) if dtype else coded))
    assert_allclose(numbers(fit), numbers(estimator(ROLES, DATA)))


@few
@given(st.dictionaries(st.integers(0, 199), st.sampled_from(["y", "d", "w", "z1"]), max_size=20))
def test_rows_with_missing_values(estimator, gaps):
    holed = DATA.copy()
    for row, name in gaps.items():
        holed.loc[row, name] = np.nan
    assert_allclose(numbers(estimator(ROLES, holed)), numbers(estimator(ROLES, DATA.drop(index=list(gaps)))))
