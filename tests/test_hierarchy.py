import numpy as np
import pandas as pd
import pytest

import causalshrink as cs
from causalshrink.sample.parents import read_hierarchy
from causalshrink.sample.sample import read_sample

FORMULA = "(a + b + c)**2 + I(age**2) + age + I(age**3) + g*c"


@pytest.fixture
def frame():
    """Only products and powers matter, so a plain lasso leaves their parents out."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 5)), columns=["a", "b", "c", "age", "odd name"])
    frame["g"], frame["h"] = rng.choice(["u", "v:w", "x]"], 400), rng.integers(0, 2, 400)
    frame["d"] = frame.a * frame.b + rng.normal(size=400)
    frame["y"] = frame.d + frame.age**2 + rng.normal(size=400)
    return frame


@pytest.mark.parametrize(
    ("formula", "child", "parents"),
    [
        ("a*b*c", "a:b:c", {"a", "b", "c", "a:b", "a:c", "b:c"}),
        ("a + b + I(a**2) + I(a**3)", "I(a ** 3)", {"a", "I(a ** 2)"}),
        ("a + b + c + I(a*b)", "I(a * b)", {"a", "b"}),
        ("a + b + I((a - 40)**2 / 100)", "I((a - 40) ** 2 / 100)", {"a"}),
        ("a + b + I((a - a.mean())**2)", "I((a - a.mean()) ** 2)", {"a"}),
        ("center(a) + np.square(a)", "np.square(a)", {"center(a)"}),
        ("a + np.power(a, 2) + np.power(a, 3)", "np.power(a, 3)", {"a", "np.power(a, 2)"}),
        ("a + np.exp(a) + I(np.exp(a)**2)", "I(np.exp(a) ** 2)", {"np.exp(a)"}),
        ("a + b + I(a + b)", "I(a + b)", set()),
        ("`odd name` + I(`odd name`**2)", "I(`odd name` ** 2)", {"odd name"}),
        ("poly(a, 3)", "poly(a, 3)[3]", {"poly(a, 3)[1]", "poly(a, 3)[2]"}),
        ("poly(a, 2, raw=True)", "poly(a, 2, raw=True)[1]", {"poly(a, 2, raw=True)[0]"}),
        ("(a + I(a**2))*b", "I(a ** 2):b", {"a", "b", "a:b", "I(a ** 2)"}),
        ("g*C(h)", "g[v:w]:C(h)[1]", {"g[v:w]", "C(h)[1]"}),
        ("g*a", "g[x]]:a", {"g[x]]", "a"}),
    ],
)
def test_parents_are_read_from_the_formula(frame, formula, child, parents):
    block = read_sample(frame, outcome="y", controls=formula).controls
    marks = read_hierarchy(True, block, formula=True).parents
    assert set(block.named(marks[[block.names.index(child)]].indices)) == parents


def test_post_lasso_refits_with_the_parents(frame):
    plain = cs.post_lasso(frame, outcome="y", controls=FORMULA)
    fit = cs.post_lasso(frame, outcome="y", controls=FORMULA, hierarchy=True)
    assert set(plain.selected) == {"a:b", "I(age ** 2)"}
    assert set(fit.selected) == {"a", "b", "age", "a:b", "I(age ** 2)"}
    columns = np.column_stack([np.ones(400), frame[["a", "b", "age"]], frame.a * frame.b, frame.age**2])
    assert fit.params["I(age ** 2)"] == pytest.approx(np.linalg.lstsq(columns, frame.y)[0][-1])


def test_double_selection_adjusts_for_the_parents(frame):
    options = {"outcome": "y", "treatment": "d"}
    fit = cs.double_selection(frame, **options, controls=FORMULA, hierarchy=True, penalty=cs.Plugin())
    assert set(fit.steps["d"].selected) == {"a", "b", "a:b"}
    direct = cs.ols(frame, **options, controls="a*b + age + I(age**2)")
    np.testing.assert_allclose(fit.tidy(), direct.tidy(), rtol=1e-8)


def test_given_parents_are_followed_through_generations(frame):
    X = np.column_stack([frame.a, frame.b, frame.c, frame.age**2])
    fit = cs.post_lasso(outcome=frame.y.to_numpy(), controls=X, hierarchy={3: [1], "x1": "x0"})
    assert fit.selected == ["x0", "x1", "x3"]


def test_a_kept_parent_is_not_selected_again(frame):
    fit = cs.post_lasso(frame, outcome="y", controls=FORMULA, keep="age", hierarchy=True)
    assert set(fit.selected) == {"a", "b", "a:b", "I(age ** 2)"}


@pytest.mark.parametrize(
    ("hierarchy", "message"),
    [(True, "plain columns"), ({"a": ["agee"]}, "Did you mean 'age'"), ({5: [0]}, "5"), ("yes", "not valid")],
)
def test_a_hierarchy_that_cannot_be_read_is_refused(frame, hierarchy, message):
    with pytest.raises(cs.InputError, match=message):
        cs.post_lasso(frame, outcome="y", controls=["a", "age"], hierarchy=hierarchy)


NUMERIC = "y ~ (a + b + c)**2 + age + I(age**2) + I(age**3)"
NEEDS = {"a:b": "a b", "a:c": "a c", "b:c": "b c", "I(age ** 2)": "age", "I(age ** 3)": "age"}


def orphans(coefs):
    return [child for child, parents in NEEDS.items() if coefs[child] and not coefs[parents.split()].all()]


@pytest.mark.parametrize("model", [cs.Lasso, cs.GroupLasso, cs.SparseGroupLasso])
def test_no_fit_on_a_path_has_a_child_without_its_parents(frame, model):
    assert any(orphans(row) for _, row in model(formula=NUMERIC).path(frame).to_frame().iterrows())
    path = model(formula=NUMERIC, hierarchy=True).path(frame)
    assert not any(orphans(row) for _, row in path.to_frame().iterrows())
    single = model(path.penalties[30], formula=NUMERIC, hierarchy=True).fit(frame)
    np.testing.assert_allclose(single.coef_, path.coefs[30], atol=1e-3)


@pytest.mark.parametrize("post", [False, True])
@pytest.mark.parametrize("penalty", [200, "plugin", cs.CrossValidation(3, choice="1se")])
def test_every_rule_respects_the_hierarchy(frame, penalty, post):
    fit = cs.Lasso(penalty, post=post, formula=NUMERIC, hierarchy=True).fit(frame)
    assert {"a:b", "I(age ** 2)"} <= set(fit.selected_)
    assert not orphans(fit.params_)


def test_parents_that_are_forced_in_go_unpenalised(frame):
    fit = cs.Lasso(200, formula=NUMERIC, hierarchy=True).fit(frame)
    free = cs.Lasso(200, formula=NUMERIC, penalty_factor=dict.fromkeys(["a", "b", "age"], 0)).fit(frame)
    np.testing.assert_allclose(fit.coef_, free.coef_, atol=1e-10)


def test_a_parent_cannot_be_kept_out(frame):
    with pytest.raises(cs.InputError, match="keeps out 'age'"):
        cs.Lasso(formula=NUMERIC, hierarchy=True, penalty_factor={"age": np.inf}).fit(frame)
