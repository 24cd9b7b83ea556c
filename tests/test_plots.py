"""The numbers that each plot draws are read back from its axes."""

import math
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.figure import Figure
from table_cases import HOSTILE, Weak, made

import causalshrink as cs

CONTROLS = [f"x{j}" for j in range(12)]


@pytest.fixture
def ax():
    return Figure().subplots()


@pytest.fixture
def att(panel):
    return cs.ridge_att(panel, outcome="y", treatment="treated", controls=CONTROLS)


def points(ax, marker):
    return np.vstack([line.get_xydata() for line in ax.lines if line.get_marker() == marker])


def drew(ax, x, y):
    """Whether some line runs through exactly these points."""
    wanted = np.column_stack([x, y])
    lines = (line.get_xydata() for line in ax.lines)
    return any(line.shape == wanted.shape and np.allclose(line, wanted, rtol=1e-12, atol=0) for line in lines)


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_one_coefficient_has_a_row_for_each_model(ax):
    fits = [
        made({"d": (1, 0.5), "Intercept": (9, 1)}, df=5),
        made({"d": (-2, 1)}),
        cs.published(3, 1, name="d"),
    ]
    assert cs.plot.coefficients(fits, ax, alpha=0.1) is ax
    assert texts(ax.get_yticklabels()) == ["(1) OLS", "(2) OLS", "(3) Published"]
    assert points(ax, "o").tolist() == [[1, 0], [-2, 1], [3, 2]]
    assert drew(ax, fits[0].conf_int(0.1).loc["d"], [0, 0])


def test_several_coefficients_have_a_series_for_each_model(ax):
    fits = {"_first": made({"a": (1, 1), "b": (2, 1)}), "second": made({"b": (3, 1)})}
    cs.plot.coefficients(fits, ax, order="b", labels={"a": "A"})
    assert texts(ax.get_yticklabels()) == ["b", "A"]
    assert texts(ax.get_legend().get_texts()) == ["_first", "second"]
    assert points(ax, "o").tolist() == [[2, -0.1], [1, 0.9]]
    assert points(ax, "s").tolist() == [[3, 0.1]]


@pytest.mark.parametrize("estimate", [40.0, math.nan])
def test_an_unbounded_set_runs_to_the_edges_without_an_estimate(ax, estimate):
    cs.plot.coefficients(made({"d": (estimate, 1)}, kind=Weak), ax)
    left, right = ax.get_xlim()
    assert right < 40
    assert drew(ax, [left, -1.25], [0, 0])
    assert drew(ax, [2.5, right], [0, 0])
    assert not len(points(ax, "o"))


def test_names_are_not_read_as_mathematics(ax):
    names = [*HOSTILE[:7], r"$\nonsense{$"]
    cs.plot.coefficients({name: made(dict.fromkeys(names, (1, 1))) for name in names}, ax)
    ax.figure.draw_without_rendering()
    assert ax.get_yticklabels()[-1].get_text() == r"\$\nonsense{\$"


def test_sensitivity_draws_each_refit(ax, panel):
    fit = cs.double_selection(panel, outcome="y", treatment=["d", "d2"], controls=CONTROLS)
    with pytest.raises(cs.InputError, match="several treatments"):
        cs.plot.sensitivity(fit, ax)
    cs.plot.sensitivity(fit, ax, treatment="d2", factors=[0.2, 1])
    full = cs.ols(panel, outcome="y", treatment=["d", "d2"], controls=CONTROLS)
    assert points(ax, "o")[1] == pytest.approx([1, fit.params["d2"]])
    assert points(ax, "s")[0] == pytest.approx([2, full.params["d2"]])
    assert drew(ax, [1, 1], fit.conf_int().loc["d2"])


@pytest.mark.parametrize("standardize", [True, False])
def test_path_names_the_largest_and_draws_the_rest(ax, panel, standardize):
    X = panel[CONTROLS].assign(x0=panel["x0"] * 1000)
    path = cs.lasso_path(X, panel["y"], [0, 10, 100])
    cs.plot.path(path, ax, standardize=standardize, most=1)
    coefs = path.to_frame() * (X.std(ddof=0) if standardize else 1)
    name = "x0" if standardize else "x2"
    assert texts(ax.get_legend().get_texts()) == [name]
    assert drew(ax, [0, 10, 100], coefs[name])
    drawn = np.concatenate([line.get_ydata() for line in ax.lines[1:]])
    assert np.sort(drawn[~np.isnan(drawn)]) == pytest.approx(np.sort(coefs.to_numpy().ravel()))
    assert ax.get_xlim()[0] == 0


def test_cross_validation_marks_both_choices(ax, panel):
    fits = [cs.Lasso(cs.CrossValidation(choice=c)).fit(panel[CONTROLS], panel["y"]) for c in ("min", "1se")]
    cs.plot.cross_validation(fits[0], ax)
    assert drew(ax, fits[0].curve_.penalties, fits[0].curve_.values)
    assert points(ax, "o")[:, 0].tolist() == [fit.penalty_ for fit in fits]
    assert fits[0].penalty_ < fits[1].penalty_


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_geometry_finds_the_best_point_of_each_region(ax, panel, scale):
    X, y = panel[["x0", "d"]], panel["y"] * scale
    cs.plot.geometry(X, y, ax, budget=0.5)
    x = ((X - X.mean()) / X.std(ddof=0)).to_numpy()
    ols = np.linalg.lstsq(x, y)[0]
    assert points(ax, "P")[0] == pytest.approx(ols)
    turn = np.linspace(0, 2 * np.pi, 400_001)
    circle = np.array([np.cos(turn), np.sin(turn)])
    for marker, power in (("o", 2), ("D", 1)):
        edge = 0.5 * np.linalg.norm(ols) * circle / np.linalg.norm(circle, power, axis=0)
        gaps = edge - ols[:, None]
        best = edge[:, np.argmin((gaps * (x.T @ x @ gaps)).sum(axis=0))]
        assert points(ax, marker)[0] == pytest.approx(best, abs=1e-4 * scale)


def test_balance_shows_the_worst_gaps_before_and_after(ax, att):
    cs.plot.balance(att, ax, most=4)
    names = texts(ax.get_yticklabels())
    assert len(names) == 4
    assert set(att.balance[["before", "after"]].abs().idxmax()) <= set(names)
    assert drew(ax, att.balance.loc[names, "before"], range(4))
    assert drew(ax, att.balance.loc[names, "after"], range(4))


def test_counterfactuals_scatter_round_the_effect(ax, att, panel):
    cs.plot.counterfactuals(att, ax)
    assert drew(ax, att.counterfactuals, panel.loc[panel["treated"] == 1, "y"])
    ends = np.array([att.counterfactuals.min(), att.counterfactuals.max()])
    assert drew(ax, ends, ends + att.params.iloc[0])


@pytest.mark.parametrize("alpha", [0.05, 1e-9])
def test_the_shaded_set_is_where_the_curve_is_above_the_level(ax, panel, alpha):
    fit = cs.tsls(panel, outcome="y", treatment="d", instruments=["z0", "z1"], controls=CONTROLS)
    cs.plot.confidence_set(fit, ax, alpha=alpha)
    (shade,) = ax.patches
    lower, upper = shade.get_x(), shade.get_x() + shade.get_width()
    assert (lower, upper) == pytest.approx(fit.confidence_set(alpha).intervals[0])
    effects, pvalues = ax.lines[0].get_data()
    off_the_ends = ~np.isclose(effects, lower) & ~np.isclose(effects, upper)
    inside = (lower < effects) & (effects < upper)
    assert np.array_equal((pvalues > alpha)[off_the_ends], inside[off_the_ends])
    assert not inside[[0, -1]].any()
    assert ax.lines[-1].get_xdata()[0] == fit.params["d"]


def test_a_weak_instrument_gets_no_estimate_line(ax, panel):
    with pytest.warns(cs.WeakInstrumentWarning):
        fit = cs.tsls(panel, outcome="y", treatment="d", instruments="x7")
    cs.plot.confidence_set(fit, ax)
    labels = texts(ax.get_legend().get_texts())
    assert "∞" in labels[0]
    assert not any(label.startswith("Estimate") for label in labels)
    with pytest.raises(cs.IdentificationError, match="no estimate to vary"):
        cs.plot.sensitivity(fit)


def test_without_axes_each_plot_gets_its_own_figure(att):
    first, second = cs.plot.balance(att), cs.plot.cross_validation(att)
    assert first.figure is not second.figure
    plt.close("all")


@pytest.mark.parametrize(
    "name", ["sensitivity", "path", "cross_validation", "balance", "counterfactuals", "confidence_set"]
)
def test_the_wrong_object_is_refused_before_a_figure_is_made(name):
    before = plt.get_fignums()
    with pytest.raises(cs.InputError, match="this plot needs"):
        getattr(cs.plot, name)(made({"d": (1, 1)}))
    assert plt.get_fignums() == before


def test_bad_arguments_are_refused(panel):
    with pytest.raises(cs.InputError, match="one matplotlib Axes"):
        cs.plot.coefficients(made({"d": (1, 1)}), Figure())
    with pytest.raises(cs.InputError, match="two numeric columns"):
        cs.plot.geometry(panel[CONTROLS], panel["y"])
    with pytest.raises(cs.IdentificationError, match="collinear"):
        cs.plot.geometry(panel[["x0", "x0"]], panel["y"])


def test_a_missing_extra_names_its_install_command():
    script = (
        "import sys; sys.modules['matplotlib'] = None; import causalshrink as cs; "
        "figure = cs.published(1, 1); print(cs.table(figure)); cs.plot.coefficients(figure)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "1.000" in run.stdout
    assert 'pip install ".[plot]"' in run.stderr
