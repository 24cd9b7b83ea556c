"""Plots of what a penalty does: paths, tuning curves, and the shape of the constraint."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats
from causalshrink.checks import check_choice, check_count, check_number
from causalshrink.errors import IdentificationError, InputError
from causalshrink.predict.paths import Path, lasso_path, ridge_path
from causalshrink.report.plot.axes import (
    BLUE,
    COLOURS,
    GREEN,
    GREY,
    GUIDE,
    ORANGE,
    axes,
    legend,
    literal,
    wrong_kind,
)
from causalshrink.results.summary import number
from causalshrink.tuning.rule import Curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _penalty_axis(ax: Axes, penalties: Floats) -> None:
    """A logarithmic axis, with a linear stretch at the left if a penalty is zero."""
    positive = penalties[penalties > 0]
    if len(positive) == len(penalties):
        ax.set_xscale("log")
    elif len(positive):
        ax.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(positive.min())))
        ax.set_xlim(0, positive.max())
    ax.set_xlabel("Penalty λ")


def path(
    path: Path, ax: Axes | None = None, *, standardize: bool = True, most: int = 7, mark: float | None = None
) -> Axes:
    """Each coefficient against the penalty.

    Parameters
    ----------
    path : From `lasso_path`, `ridge_path` or a predictor's `path` method.
    standardize : Whether coefficients are multiplied by their columns' standard deviations.
    most : How many of the largest are coloured and named; the rest are grey.
    mark : A penalty to mark, such as a fitted predictor's `penalty_`.
    """
    if not isinstance(path, Path):
        raise wrong_kind("path", path, "a path, as from cs.lasso_path(X, y) or model.path(X, y)")
    check_choice("standardize", standardize, (True, False))
    check_count("most", most, 0)
    mark = None if mark is None else check_number("mark", mark)
    order = np.argsort(path.penalties)
    penalties, coefs = path.penalties[order], path.coefs[order] * (path.scales if standardize else 1)
    # The area under a path favours the columns that stay in over those that are large only near zero.
    sizes = np.abs(coefs).sum(axis=0)
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    ax = axes(ax)
    ax.axhline(0, **GUIDE)
    if len(ranked) > most:
        # One broken line, since an artist for each of thousands of columns would take minutes to draw.
        rest = np.vstack([coefs[:, ranked[most:]], np.full(len(ranked) - most, np.nan)])
        ax.plot(
            np.resize(np.append(penalties, np.nan), rest.size), rest.T.ravel(), color="0.8", linewidth=0.7
        )
    entries = {}
    for rank, j in enumerate(ranked[:most]):
        style = ("-", "--", ":", "-.")[rank // len(COLOURS) % 4] + "o" * (len(penalties) == 1)
        (entries[literal(path.names[j])],) = ax.plot(
            penalties, coefs[:, j], style, color=COLOURS[rank % len(COLOURS)]
        )
    if mark is not None:
        entries[f"λ = {number(mark)}"] = ax.axvline(mark, linestyle="--", **GUIDE)
    _penalty_axis(ax, penalties)
    ax.set_ylabel("Coefficient × standard deviation" if standardize else "Coefficient")
    if entries:
        legend(ax, entries, outside=True)
    return ax


def cross_validation(model: Any, ax: Axes | None = None) -> Axes:
    """The tuning criterion against the penalty, with its minimum and the one-standard-error choice marked.

    `model` is a fitted predictor or a result whose penalty was chosen on a grid. Criteria without standard
    errors, such as BIC, have only the minimum.
    """
    curve = model if isinstance(model, Curve) else getattr(model, "curve_", getattr(model, "curve", None))
    if not isinstance(curve, Curve):
        raise wrong_kind("model", model, "a fit whose penalty was chosen on a grid, as by penalty='cv'")
    ax = axes(ax)
    entries: dict[str, Any] = {}
    ax.plot(curve.penalties, curve.values, color=BLUE)
    choices = [("Minimum", curve.penalty_min, ORANGE, "--")]
    if curve.errors is not None:
        band = curve.values - curve.errors, curve.values + curve.errors
        entries["± 1 standard error"] = ax.fill_between(curve.penalties, *band, color=BLUE, alpha=0.18, lw=0)
        choices.append(("One-standard-error rule", curve.penalty_1se, GREEN, ":"))
    for name, penalty, colour, style in choices:
        entries[f"{name}: λ = {number(penalty)}"] = ax.axvline(penalty, color=colour, linestyle=style)
        ax.plot(penalty, curve.values[np.argmax(curve.penalties == penalty)], "o", color=colour)
    _penalty_axis(ax, curve.penalties)
    ax.set_ylabel(curve.criterion[0].upper() + curve.criterion[1:])
    legend(ax, entries)
    return ax


def geometry(X: Any, y: Any, ax: Axes | None = None, *, budget: float = 0.6) -> Axes:
    """Why the lasso selects and ridge does not, for two standardised regressors.

    The ellipses are contours of the residual sum of squares round least squares. Ridge stops where one
    touches a circle, and the lasso where one touches a diamond, often at a corner. Both have the radius
    `budget` times the length of the least-squares coefficients.
    """
    check_number("budget", budget, 0, 1, strict=True)
    names, x, outcome = _two_regressors(X, y)
    gram = x.T @ x
    ols = ridge_path(x, outcome, [0.0]).coefs[0]
    radius = budget * float(np.linalg.norm(ols))
    turn = np.linspace(0, 2 * np.pi, 361)
    circle = np.array([np.cos(turn), np.sin(turn)])
    ellipse = np.linalg.solve(np.linalg.cholesky(gram).T, circle)
    ax = axes(ax, 5.0)
    ax.axhline(0, **GUIDE)
    ax.axvline(0, **GUIDE)
    entries = {"Least squares": ax.plot(*ols, "P", color="black", markersize=8)[0]}
    for name, solver, power, colour, marker in (
        ("Ridge", ridge_path, 2, BLUE, "o"),
        ("Lasso", lasso_path, 1, ORANGE, "D"),
    ):
        point = _constrained(solver, x, outcome, ols, power, radius)
        region = radius * circle / np.linalg.norm(circle, power, axis=0)
        ax.fill(*region, facecolor=(colour, 0.15), edgecolor=colour)
        reach = np.sqrt((point - ols) @ gram @ (point - ols))
        ax.plot(*(ols[:, None] + reach * ellipse), "--", color=colour, linewidth=1)
        (entries[name],) = ax.plot(*point, marker, color=colour, zorder=3)
    for share in (0.25, 0.5):
        ax.plot(*(ols[:, None] + share * reach * ellipse), color=GREY, linewidth=0.6)
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_xlabel(f"Standardised coefficient on {literal(names[0])}")
    ax.set_ylabel(f"Standardised coefficient on {literal(names[1])}")
    legend(ax, entries)
    return ax


def _two_regressors(X: Any, y: Any) -> tuple[list[object], Floats, Floats]:
    """The columns' names, the standardised columns, and the centred outcome."""
    advice = "X must hold two numeric columns and y one value a row, with none missing."
    try:
        x, outcome = np.asarray(X, dtype=float), np.asarray(y, dtype=float)
    except TypeError, ValueError:
        raise InputError(advice) from None
    if outcome.ndim != 1 or x.shape != (len(outcome), 2) or not np.isfinite(np.c_[x, outcome]).all():
        raise InputError(advice)
    if isinstance(X, pd.DataFrame) and isinstance(y, pd.Series) and not X.index.equals(y.index):
        raise InputError("X and y have different indexes; give the same rows in the same order.")
    if len(x) < 3 or not np.ptp(np.c_[x, outcome], axis=0).all() or abs(np.corrcoef(x.T)[0, 1]) > 1 - 1e-10:
        raise IdentificationError("X's columns and y must vary, and the columns must not be collinear.")
    x, outcome = (x - x.mean(axis=0)) / x.std(axis=0), outcome - outcome.mean()
    if np.abs(x.T @ outcome).max() <= 1e-10 * len(x) * outcome.std():
        raise IdentificationError("y is uncorrelated with both columns of X, so there is nothing to shrink.")
    return list(getattr(X, "columns", ["x0", "x1"])), x, outcome


def _constrained(
    solver: Callable[..., Path], x: Floats, y: Floats, ols: Floats, power: int, radius: float
) -> Floats:
    """The point of a path whose norm is `radius`."""
    from scipy.optimize import brentq

    # Past this penalty the lasso is zero, or ridge is inside the circle.
    ceiling = 2 * float(np.linalg.norm(x.T @ y)) / (radius if power == 2 else 1)

    def coefs(share: float) -> Floats:
        return solver(x, y, [share * ceiling]).coefs[0] if share else ols

    return coefs(brentq(lambda share: np.linalg.norm(coefs(share), power) - radius, 0, 1, xtol=1e-15))
