"""The models behind a doubly robust score: the propensity, and each arm's mean outcome and take-up."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from causalshrink.arrays import Floats, Ints, Mask
from causalshrink.causal.ate.calibration import calibrated
from causalshrink.causal.selection import select
from causalshrink.design.dense import DenseDesign
from causalshrink.results.records import Step
from causalshrink.sample.sample import Sample
from causalshrink.solvers.family import least_squares
from causalshrink.solvers.logit_family import LogitFamily, maximum_likelihood
from causalshrink.solvers.regression import Columns, Regression, fitted
from causalshrink.tuning.folds import Split
from causalshrink.tuning.logit_plugin import for_logit
from causalshrink.tuning.rule import Context, Fit, Rule


@dataclass(frozen=True, eq=False)
class Nuisance:
    """Predictions for every row. The rows of `outcome` and `take_up` are arms 0 and 1.

    Attributes
    ----------
    regressors : For each arm with an outcome model, the columns that it used.
    """

    propensity: Floats
    outcome: Floats
    take_up: Floats
    regressors: dict[int, Ints]
    steps: dict[str, Step]


class Models:
    """Fits the nuisance models on any training rows.

    Parameters
    ----------
    assigned : The arm of each row: the instrument if there is one, and else the treatment.
    arms : The arms that need models.
    rules : The tuning rule for "outcome", "treatment" and "instruments".
    guard : Go beyond the published procedure: calibrate the propensity, and refit the outcome models on
        every column that any lasso selected, as double selection does.
    """

    def __init__(
        self,
        sample: Sample,
        assigned: Mask,
        arms: tuple[int, ...],
        rules: dict[str, Rule],
        context: Context,
        *,
        guard: bool,
    ) -> None:
        self.sample, self.assigned, self.arms = sample, assigned, arms
        self.rules, self.context, self.guard = rules, context, guard
        # A logit cannot partial the kept controls out, so they stay as columns without a penalty.
        design, kept = sample.partial("controls"), sample.projection.basis[:, 1:]
        self.columns = Columns(
            design.beside(DenseDesign(kept)) if kept.size else design, sample.projection.root
        )
        self.factors = (np.arange(self.columns.p) < len(sample.controls)).astype(float)

    def fit(self, train: Ints) -> Nuisance:
        """Select and refit every model."""
        sample, steps = self.sample, dict[str, Step]()
        role = "instruments" if len(sample.instruments) else "treatment"
        name, z = getattr(sample, role).names[0], self.assigned.astype(float)
        y, d = sample.outcome.values[:, 0], sample.treatment.values[:, 0]
        index, steps[name] = self._logit(z, train, self.rules[role])
        propensity = special.expit(calibrated(index, z, self.columns.root, train) if self.guard else index)
        take_up, lassos = np.zeros((2, sample.n)), {}
        for arm in self.arms:
            rows, where = train[self.assigned[train] == arm], f" | {name} = {arm}"
            regression, means, mean = self._regression(y, rows)
            steps[sample.outcome.names[0] + where] = own = self._lasso(regression, rows)
            lassos[arm] = regression, means, mean, own._support
            if np.ptp(d[rows]):
                index, step = self._logit(d, rows, self.rules["treatment"])
                take_up[arm], steps[sample.treatment.names[0] + where] = special.expit(index), step
            else:
                take_up[arm] = d[rows[0]]
        if self.guard and len(self.arms) == 2:
            steps[f"{sample.outcome.names[0]} | {name}"] = self._pooled_lasso(y, train)
        everything = np.unique(np.concatenate([step._support for step in steps.values()]))
        outcome, regressors = np.zeros((2, sample.n)), dict[int, Ints]()
        for arm, (regression, means, mean, selected) in lassos.items():
            roomy = self.guard and 3 * len(everything) <= regression.columns.n
            support = np.union1d(everything if roomy else selected, np.flatnonzero(self.factors == 0))
            coefs = least_squares(regression, support[regression.columns.sq_norms[support] > 0])
            outcome[arm], regressors[arm] = self._index(mean, coefs, means), np.flatnonzero(coefs)
        return Nuisance(propensity, outcome, take_up, regressors, steps)

    def _regression(self, values: Floats, rows: Ints) -> tuple[Regression, Floats, float]:
        """The centred regression on some rows, with the means of the columns and of the response."""
        whole = len(rows) == self.columns.n
        columns, means = (self.columns, np.zeros(self.columns.p)) if whole else self.columns.training(rows)
        # Subtracting a row first makes a constant response exactly zero.
        shifted = values[rows] - values[rows[0]]
        mean = float(columns.root**2 @ shifted) / columns.mass
        return Regression(columns, columns.root * (shifted - mean)), means, mean + values[rows[0]]

    def _index(self, constant: float, coefs: Floats, means: Floats) -> Floats:
        return constant - coefs @ means + fitted(self.columns.design, coefs[None])[:, 0] / self.columns.root

    def _lasso(self, regression: Regression, rows: Ints) -> Step:
        context = self.context.subset(rows)
        (chosen,) = select(self.rules["outcome"], regression.columns, [regression.y], context, [self.factors])
        return self._step(chosen.fit, chosen.loadings, least_squares(chosen.regression, chosen.support))

    def _pooled_lasso(self, y: Floats, train: Ints) -> Step:
        """Both arms together find what predicts the outcome with more power than either alone."""
        weights, arm = self.columns.root[train] ** 2, self.assigned * 1
        centres = np.bincount(arm[train], weights * y[train]) / np.bincount(arm[train], weights)
        return self._lasso(self._regression(y - centres[arm], train)[0], train)

    def _logit(self, values: Floats, rows: Ints, rule: Rule) -> tuple[Floats, Step]:
        """Every row's index from a post-lasso logit on some rows."""
        (regression, means, _), family = self._regression(values, rows), LogitFamily(factors=self.factors)
        fit = for_logit(rule).fit(family, regression, self.context.subset(rows))
        constant, coefs = maximum_likelihood(regression, fit.support)
        loadings = family.weights(regression.columns).l1 if fit.loadings is None else fit.loadings
        return self._index(constant, coefs, means), self._step(fit, loadings, coefs)

    def _step(self, fit: Fit, loadings: Floats, refit: Floats) -> Step:
        names = self.sample.controls.names
        support = fit.support[fit.support < len(names)]
        return Step(
            penalty=fit.level,
            passes=fit.passes,
            cycled=fit.cycled,
            _names=names,
            _support=support,
            _loadings=loadings[: len(names)],
            _lasso=fit.coefs[support],
            _post=refit[support],
        )

    def cross_fit(self, splits: list[Split]) -> Nuisance:
        """Each row's predictions from the models that did not see it."""
        n = self.sample.n
        propensity = np.empty(n)
        outcome = np.empty((2, n))
        take_up = np.empty((2, n))
        steps = dict[str, Step]()
        for k, (train, test) in enumerate(splits):
            part = self.fit(train)
            propensity[test], outcome[:, test] = part.propensity[test], part.outcome[:, test]
            take_up[:, test] = part.take_up[:, test]
            steps |= {f"{label}, fold {k}": step for label, step in part.steps.items()}
        return Nuisance(propensity, outcome, take_up, {}, steps)
