"""The treated and control rows, and how what is never penalised passes from one arm to the other."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalshrink.arrays import Floats, Ints, Mask
from causalshrink.design.base import Design, stacked
from causalshrink.design.projection import Projection
from causalshrink.errors import IdentificationError, counted
from causalshrink.sample.sample import Sample
from causalshrink.solvers.krylov import shifted_solve
from causalshrink.solvers.regression import Columns, Regression

_NULL_SHIFT = 1e-8


@dataclass(frozen=True, eq=False)
class Target:
    """An average over treated rows.

    Attributes
    ----------
    shares : Each treated row's weight in it; they sum to 1.
    base : The control weights of least norm that match it on the intercept, `keep` and `absorb`.
    """

    shares: Floats
    base: Floats
    _gap: Callable[[], Floats]

    @property
    def gap(self) -> Floats:
        """δ, the difference in each penalised column that the base weights leave."""
        return self._gap()


class Arms:
    """A sample split by a binary treatment. Vectors given and returned are not weighted.

    The unpenalised part of the model is fitted on the controls and extended to the treated. With M
    the residual maker of the pooled sample, that extension is −M₁₁⁻¹M₁₀, the imputation that leaves
    the treated no residual. So it needs neither the dummies nor the coefficients of absorbed effects.
    """

    def __init__(self, sample: Sample, is_treated: Mask) -> None:
        self.sample, self.is_treated = sample, is_treated
        self.treated, self.controls = np.flatnonzero(is_treated), np.flatnonzero(~is_treated)
        self.root = sample.projection.root
        self.outcome = sample.outcome.values[:, 0]
        self.only_intercept = not sample.effects and not len(sample.projection.kept)

    @cached_property
    def pooled(self) -> Design:
        """The penalised columns on all the rows, weighted and partialled out."""
        return self.sample.partial("controls", consume=False)

    @cached_property
    def sd(self) -> Floats:
        """Their standard deviations, with 1 for an empty column."""
        return np.sqrt(np.where(self.pooled.sq_norms > 0, self.pooled.sq_norms / self.sample.n, 1.0))

    @cached_property
    def control_projection(self) -> Projection:
        """What is never penalised, among the controls."""
        sample, rows = self.sample, self.controls
        weights = None if sample.weights is None else sample.weights[rows]
        effects = [factor.rows(rows) for factor in sample.effects]
        projection = Projection(len(rows), weights, effects, sample.keep.values[rows])
        if len(rows) <= projection.rank:
            raise IdentificationError(
                f"Nothing is left of the {counted(len(rows), 'control row')}"
                f"{sample.beyond or ' beyond the mean'}, so the untreated outcome's errors cannot be "
                "estimated. Add untreated rows, or absorb and keep less."
            )
        return projection

    @cached_property
    def regression(self) -> Regression:
        """The outcome on the penalised columns, among the controls."""
        projection, rows = self.control_projection, self.controls
        # Asking for these now lets them share the pass that centres the controls.
        _ = self.everyone, self._mean_requests
        design = self.sample.controls.design.rows(rows).partial_out(projection, consume=True)
        columns = Columns(design, projection.root, projection=projection)
        return Regression(columns, projection.partial(self.outcome[rows, None])[:, 0])

    @cached_property
    def _mean_requests(self) -> list[Callable[[], Floats]]:
        blocks = (block for block in (self.sample.keep, self.sample.controls) if len(block))
        return [block.design.defer_rows(_arm_sums, self.is_treated, self.root) for block in blocks]

    @property
    def means(self) -> Floats:
        """The weighted means of `keep` and then the penalised columns: the treated's, and the controls'."""
        masses = [np.square(self.root[rows]).sum() for rows in (self.treated, self.controls)]
        return np.vstack([sums() for sums in self._mean_requests]) / masses

    @cached_property
    def everyone(self) -> Target:
        """The average over all the treated."""
        return self.target(np.ones(len(self.treated), dtype=bool))

    def target(self, members: Mask) -> Target:
        """The average over some of the treated."""
        shares = members * self.root[self.treated] ** 2
        shares /= shares.sum()
        base = self.base_weights(shares)
        return Target(shares, base, self._defer_gap(shares, base))

    def contrast(self, on_treated: Floats, on_controls: Floats) -> Floats:
        """A vector over all the rows, positive for the treated and negative for the controls."""
        contrast = np.empty(self.sample.n)
        contrast[self.treated], contrast[self.controls] = on_treated, -on_controls
        return contrast

    def gap(self, on_treated: Floats, on_controls: Floats) -> Floats:
        """X₁'a − X₀'w, for weights that agree on whatever is not penalised."""
        return self._defer_gap(on_treated, on_controls)()

    def _defer_gap(self, on_treated: Floats, on_controls: Floats) -> Callable[[], Floats]:
        contrast = self.contrast(on_treated, on_controls) / self.root
        return self.pooled.defer_rows(lambda block, rows: block.rmatmul(rows), contrast)

    def net(self, values: Floats) -> Floats:
        """The treated rows' values less what the controls' unpenalised fit predicts for them."""
        centred = values - values[self.controls[0]]
        if self.only_intercept:
            return centred[self.treated] - self.everyone.base @ centred[self.controls]
        residuals = self.sample.projection.partial(centred[:, None])[self.treated, 0]
        return self._solve(residuals) / self.root[self.treated]

    def defer_indices(self, coefs: Floats) -> Callable[[], Floats]:
        """`net` of Xb for each row b of `coefs`, from the next pass."""
        design = self.pooled.rows(self.treated) if self.only_intercept else self.pooled
        product = design.defer_rows(lambda block: block.matmul(coefs.T), combine=stacked)

        def indices() -> Floats:
            if not self.only_intercept:
                return np.array([self.net(fitted / self.root) for fitted in product().T])
            # The controls enter only through their mean, and δ'b is how far the treated's is from that.
            fitted, everyone = product().T / self.root[self.treated], self.everyone
            return fitted + (coefs @ everyone.gap - fitted @ everyone.shares)[:, None]

        return indices

    def base_weights(self, shares: Floats) -> Floats:
        """Control weights w such that shares' net(v) = shares'v₁ − w'v₀ for every v."""
        if self.only_intercept:
            weights = self.root[self.controls] ** 2
            return weights * (shares.sum() / weights.sum())
        solution = self._solve(shares / self.root[self.treated])
        return -(self._residualize(solution) * self.root)[self.controls]

    def unmatched(self) -> Ints:
        """Which of the treated have a level of `absorb`, or a pattern of `keep`, that no control has."""
        if self.only_intercept:
            return np.arange(0)
        # Such rows carry the null space of M₁₁, which σ(M₁₁ + σ)⁻¹ keeps while it damps the rest.
        probe = np.random.default_rng(0).uniform(1, 2, len(self.treated)) * self.root[self.treated]
        for _ in range(2):
            probe = _NULL_SHIFT * self._solve(probe, _NULL_SHIFT)
        return np.flatnonzero(np.abs(probe) > 1e-6 * self.root[self.treated])

    def _residualize(self, on_treated: Floats) -> Floats:
        column = np.zeros((self.sample.n, 1))
        column[self.treated, 0] = on_treated
        return self.sample.projection.residualize(column)[:, 0]

    def _solve(self, target: Floats, shift: float = 0.0) -> Floats:
        """(M₁₁ + shift)⁻¹ target."""
        return shifted_solve(
            lambda vectors: self._residualize(vectors[0])[None, self.treated],
            target[None],
            np.array([[shift]]),
            1e-12 if self.sample.projection.direct else 1e-9,
        )[0, 0]


def _arm_sums(block: Design, is_treated: Mask, root: Floats) -> Floats:
    return block.rmatmul(np.column_stack([is_treated, ~is_treated]) * np.square(root)[:, None])
