"""Formulas and foreign frames mean what they say, also where formulaic or narwhals would not."""

import datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from formulaic import Formula
from numpy.testing import assert_allclose, assert_array_equal

import causalshrink as cs
from causalshrink.sample.sample import read_sample

NAMES = ["y", "a", "b", "return", "gdp.pc", "gdp.pc.lag", "gdp_pc", "np"]


@pytest.fixture
def frame():
    numbers = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (60, len(NAMES))), columns=NAMES)
    return numbers.assign(g=list("pqr") * 20, small=np.arange(60, 120, dtype="int8"), flag=numbers.a > 1.5)


def controls(data, given):
    return read_sample(data, outcome="y", controls=given).controls


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("I((a - b).abs())", lambda f: abs(f.a - f.b)),
        ("I(np.log(a).clip(0.2))", lambda f: np.maximum(np.log(f.a), 0.2)),
        ("I(a.map(lambda v: 2 * v))", lambda f: 2 * f.a),
        ("np.log(`return`)", lambda f: np.log(f["return"])),
        ("I(gdp.pc.lag - gdp.pc)", lambda f: f["gdp.pc.lag"] - f["gdp.pc"]),
        ("I(center(gdp.pc) + gdp_pc)", lambda f: f["gdp.pc"] - f["gdp.pc"].mean() + f.gdp_pc),
        ("exp10(a)", lambda f: 10**f.a),
        ("small:flag", lambda f: f.small * 1.0 * f.flag),
    ],
)
def test_expression_has_its_value_in_the_fitted_and_in_new_rows(frame, formula, expected):
    block = controls(frame, formula)
    assert_allclose(block.values[:, 0], expected(frame))
    assert_allclose(block.encoder.transform(frame[:5])[:, 0], expected(frame)[:5])


def test_small_integers_do_not_overflow_in_a_product(frame):
    product = controls(frame.assign(other=frame.small), "small:other").values[:, 0]
    assert_array_equal(product, np.arange(60, 120) ** 2)


def test_awkward_names_can_be_taken_out_of_the_dot(frame):
    names = controls(frame[NAMES], ". - `return` - gdp.pc").names
    assert names == ("a", "b", "gdp.pc.lag", "gdp_pc", "np")


def test_hashed_gives_dummies(frame):
    assert_array_equal(controls(frame, "hashed(g, levels=50)").values.sum(axis=0), [20, 20, 20])


@pytest.mark.parametrize("formula", ["a + (-b)", "a:(-b)", "(a + b)**(1 + 1)"])
def test_arithmetic_that_would_drop_terms_is_refused(frame, formula):
    with pytest.raises(cs.InputError, match="controls="):
        controls(frame, formula)


@pytest.mark.parametrize("formula", ["b + a + b", "a:b + small + (a + b + np)**2 - b + flag", "a*b + np + a"])
def test_terms_come_in_formulaic_order(frame, formula):
    assert controls(frame, formula).names == tuple(map(str, Formula(formula)))[1:]


@pytest.mark.parametrize("rows", [60, 3000])
@pytest.mark.parametrize("names", [["a", "b"], ["b", "a"], ["a", "flag", "small"], ["a", "nullable"]])
def test_named_columns_are_read_whatever_their_places_and_types(frame, names, rows):
    frame = frame.sample(rows, replace=True, random_state=0).assign(
        nullable=lambda f: f.small.astype("Int64")
    )
    before = frame.copy()
    assert_array_equal(controls(frame, names).values, frame[names].to_numpy(dtype=float))
    cs.ols(frame, outcome="y", treatment="np", controls=names, weights="return")
    pd.testing.assert_frame_equal(frame, before)


def test_booleans_that_would_not_fit_as_floats_are_refused(frame, monkeypatch):
    monkeypatch.setenv("CAUSALSHRINK_MAX_GB", "1e-7")
    with pytest.raises(cs.InputError, match="booleans"):
        controls(frame, ["flag", "small"])


@pytest.mark.parametrize("make", [pl.DataFrame, pa.table])
def test_long_identifiers_with_nulls_stay_distinct_and_nested_columns_are_ignored(make):
    ids = [None] + [2**60 + k % 3 for k in range(11)]
    data = make({"y": np.arange(12.0), "firm": ids, "notes": [{"a": 1, "b": 2}] * 12})
    with pytest.warns(cs.DroppedRowsWarning):
        assert read_sample(data, outcome="y", cluster="firm").clusters[0].levels == 3


def test_polars_times_keep_their_zone():
    times = pl.Series([datetime.datetime(year, 1, 1) for year in (2020, 2021)])
    data = pl.DataFrame({"y": [0.0, 1.0], "t": times.dt.replace_time_zone("Asia/Tokyo")})
    assert_array_equal(controls(data, "I(t.dt.year)").values[:, 0], [2020, 2021])
