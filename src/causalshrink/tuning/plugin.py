"""The plug-in lasso of Belloni, Chen, Chernozhukov and Hansen (2012)."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from causalshrink.arrays import Floats, Mask
from causalshrink.checks import check_choice, check_count, check_number
from causalshrink.design.factor import coarsest
from causalshrink.design.local import column_dots
from causalshrink.errors import InputError
from causalshrink.solvers.family import MAX_GRAM_COLUMNS, ElasticNetFamily, Family
from causalshrink.solvers.regression import Columns, Regression, fill_xty
from causalshrink.solvers.sqrt_lasso import SqrtLassoFamily
from causalshrink.tuning.loadings import cluster_loadings, confined_columns, floored_loadings, simulated_bound
from causalshrink.tuning.plugin_iteration import Iteration, iterate
from causalshrink.tuning.rule import Context, Fit, Rule


@dataclass(frozen=True, kw_only=True)
class Plugin(Rule):
    """Set the penalty just above the noise: minimise RSS + λ Σ ψⱼ |bⱼ|.

    λ = 2c √n Φ⁻¹(1 − γ/(2p)). The loadings ψ estimate the spread of each column's score. They are
    updated from the residuals until the selected set repeats.

    Parameters
    ----------
    c : The slack above the noise level. The theory needs c > 1.
    gamma : The chance that noise exceeds the penalty. By default 0.1 / log n, with the number of
        clusters for n when the loadings are clustered.
    robust : Heteroskedastic loadings, ψⱼ² = mean(xⱼ²e²), or else homoskedastic ones.
    clustered : Whether to use cluster loadings, ψⱼ² = Σ_g (Σ_{i∈g} xᵢⱼeᵢ)² / n, when there are clusters.
    confined : What a column that varies within only a cluster or two gets, such as one state's trend.
        Its cluster loading would decide its fate whatever its coefficient, so by default it gets the
        "heteroskedastic" one; "cluster" makes no exception.
    bound : "quantile" as above; "log" puts √(2 log(2p/γ)) for the quantile; "simulated" draws it
        given the columns, `draws` times.
    level : A value for λ itself, in place of the formula.
    start : The first residuals come from this many of the columns most correlated with the response.
    first_pass : The factor on λ in the first fit.
    max_passes : The most lasso fits.
    residuals : Update the loadings from "post"-lasso or from "lasso" residuals.
    tolerance : Lasso residuals have settled when their standard deviation moves less than this, in the
        response's units. By default it is 1e-8 of the response's own.
    on_cycle : If the selected sets cycle, take their "union", or go on to the "last" pass.
    stop_when_empty : Whether a fit that selects nothing ends the iteration.
    cutoff : Coefficients no larger than this, in the data's own units, count as zero.
    center_scores, cluster_correction : Centre the scores; multiply cluster ψ² by G/(G − 1).
    logit_spread : For a logit, a fixed bound on the residuals' standard deviation, so that ψⱼ is this
        times the column's. No residual's exceeds 0.5; hdm's penalty amounts to 0.25.
    """

    c: float = 1.1
    gamma: float | None = None
    robust: bool = True
    clustered: bool = True
    confined: str = "heteroskedastic"
    bound: str = "quantile"
    draws: int = 5000
    level: float | None = None
    start: int = 5
    first_pass: float = 0.5
    max_passes: int = 15
    residuals: str = "post"
    tolerance: float | None = None
    on_cycle: str = "union"
    stop_when_empty: bool = True
    cutoff: float = 0.0
    center_scores: bool = False
    cluster_correction: bool = False
    logit_spread: float | None = None

    def __post_init__(self) -> None:
        given = [name for name in ("level", "tolerance", "logit_spread") if getattr(self, name) is not None]
        for name in ("c", "first_pass", *given):
            check_number(name, getattr(self, name), strict=True)
        if self.gamma is not None:
            check_number("gamma", self.gamma, 0, 1, strict=True)
        check_number("cutoff", self.cutoff)
        for name, low in (("start", 0), ("max_passes", 1), ("draws", 100)):
            check_count(name, getattr(self, name), low)
        for name in ("robust", "clustered", "stop_when_empty", "center_scores", "cluster_correction"):
            check_choice(name, getattr(self, name), [True, False])
        check_choice("confined", self.confined, ["heteroskedastic", "cluster"])
        check_choice("bound", self.bound, ["quantile", "log", "simulated"])
        check_choice("residuals", self.residuals, ["post", "lasso"])
        check_choice("on_cycle", self.on_cycle, ["union", "last"])

    @classmethod
    def hdm(cls, *, post: bool = True, **changes: Any) -> Plugin:
        """The rule of `rlasso` in R's hdm. With `post=False`, hdm also lowers c to 0.5."""
        rule = cls(clustered=False, on_cycle="last", logit_spread=0.25)
        return replace(
            rule if post else replace(rule, c=0.5, first_pass=1.0, residuals="lasso", tolerance=1e-5),
            **changes,
        )

    @classmethod
    def lassopack(cls, **changes: Any) -> Plugin:
        """The rule of `rlasso` in Stata's lassopack and pdslasso; `robust=True` is their `robust`."""
        rule = cls(
            robust=False,
            confined="cluster",
            first_pass=1.0,
            max_passes=2,
            on_cycle="last",
            stop_when_empty=False,
        )
        return replace(rule, **changes)

    @classmethod
    def bch2014(cls, **changes: Any) -> Plugin:
        """The rule behind the tables of Belloni, Chernozhukov and Hansen (2014)."""
        rule = cls(clustered=False, bound="log", start=0, max_passes=100, stop_when_empty=False)
        return replace(rule, **changes)

    def describe(self, context: Context) -> str:
        kind = "heteroskedastic" if self.robust else "homoskedastic"
        return f"plug-in, c = {self.c:g}, {'cluster' if self.uses_clusters(context) else kind} loadings"

    def uses_clusters(self, context: Context) -> bool:
        """Whether the loadings are clustered."""
        return self.clustered and bool(context.clusters)

    def tail(self, n: int, context: Context) -> float:
        """γ."""
        units = coarsest(context.clusters).levels if self.uses_clusters(context) else n
        return self.gamma or 0.1 / math.log(max(units, 2))

    def formula_level(self, n: int, p: int, context: Context) -> float:
        """λ for n rows and p penalised columns, unless it is simulated."""
        share = self.tail(n, context) / (2 * max(p, 1))
        bound = math.sqrt(-2 * math.log(share)) if self.bound == "log" else -special.ndtri(share)
        return self.level or 2 * self.c * math.sqrt(n) * bound

    def loadings(
        self, columns: Columns, residuals: Floats, context: Context, by_row: Floats | None = None
    ) -> Floats:
        """ψ for each column of residuals, as a p × k matrix. `by_row` may give Σᵢ xᵢⱼ² eᵢ²."""
        design, n = columns.design, columns.n
        variances = column_dots(residuals, residuals) / n
        if self.uses_clusters(context):
            squares = cluster_loadings(
                design, residuals, context.clusters, self.center_scores, self.cluster_correction
            )
            if self.confined != "cluster" and len(confined := confined_columns(columns, context.clusters)):
                squares[confined] = design.take(confined).weighted_squares(residuals**2) / n
        elif self.robust:
            squares = (design.weighted_squares(residuals**2) if by_row is None else by_row) / n
            if self.center_scores:
                squares -= (design.rmatmul(residuals) / n) ** 2
        else:
            squares = np.outer(columns.sq_norms / n, variances)
        return floored_loadings(columns, squares, variances)

    def fit(self, family: Family, regression: Regression, context: Context) -> Fit:
        return self.fit_many([(family, regression)], context)[0]

    def fit_many(self, problems: list[tuple[Family, Regression]], context: Context) -> list[Fit]:
        """Iterate all the regressions in step, so that they share each pass over the design."""
        columns = problems[0][1].columns
        narrow = columns.p <= min(columns.design.cheap_gram_width * len(problems), MAX_GRAM_COLUMNS)
        fill_xty([regression for _, regression in problems], gram=narrow)
        iterations = [
            Iteration(self, regression, _factors(family, columns.p), isinstance(family, SqrtLassoFamily))
            for family, regression in problems
        ]
        return iterate(iterations, context)

    def simulated_level(
        self,
        columns: Columns,
        residual: Floats,
        psi: Floats,
        penalised: Mask,
        context: Context,
        generator: np.random.Generator,
    ) -> float:
        """λ from the distribution of the largest score, given the columns and the residuals."""
        clusters = coarsest(context.clusters) if self.uses_clusters(context) else None
        if clusters is None and not self.robust:
            residual = np.full(columns.n, np.sqrt(np.mean(residual**2)))
        inverse = np.divide(1, psi, out=np.zeros(columns.p), where=penalised & (psi > 0))
        maxima = simulated_bound(columns.design, residual, inverse, clusters, self.draws, generator)
        return 2 * self.c * float(np.quantile(maxima, 1 - self.tail(columns.n, context)))


def _factors(family: Family, p: int) -> Floats:
    if not isinstance(family, ElasticNetFamily) or family.l1_ratio != 1 or not family.has_plugin_rule:
        raise InputError("penalty=Plugin() is a rule for the lasso only; use 'cv' or a number here.")
    if not family.standardize:
        raise InputError("penalty=Plugin() sets each column's scale by its loading; drop standardize=False.")
    return np.ones(p) if family.factors is None else family.factors
