"""The least-squares regressions behind two-stage least squares."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.identification import check_identified
from causalshrink.design.base import Design
from causalshrink.design.dense import DenseDesign
from causalshrink.design.qr import COLLINEAR, independent_positions, orthonormalised, triangle
from causalshrink.design.repeats import Repeats
from causalshrink.design.span import Span
from causalshrink.errors import IdentificationError, counted, listing
from causalshrink.inference.equation import Equation, Hat, solve_moments
from causalshrink.inference.inversion import Responses, RobustTest
from causalshrink.inference.iv_statistics import anderson_rubin, independent_units, sup_score
from causalshrink.runtime import check_size
from causalshrink.sample.sample import Sample

# Orthonormal instruments are held in memory if they are this few, or take this few cells.
_FEW_INSTRUMENTS, _HELD_CELLS = 10, 5e6
# The robust Anderson–Rubin test solves a system of this size many times; more so with several treatments.
_MOST_MOMENTS, _MOST_PROFILED_MOMENTS = 200, 40
# What is left of a column's sum of squares after implicit subtraction is only known to about this share.
_EMPTIED = 1e-12


@dataclass(frozen=True, eq=False)
class Stages:
    """The regressions of [y, D] on the controls, and on the controls and instruments together.

    Attributes
    ----------
    instruments, names : The instruments offered, before the controls are removed from them.
    """

    sample: Sample
    controls: Span
    joint: Span
    instruments: Design
    names: Sequence[str]

    @classmethod
    def fit(
        cls,
        sample: Sample,
        controls: Design | None,
        instruments: Design,
        names: Sequence[str],
        responses: Floats | None = None,
    ) -> Stages:
        """One factorisation serves both regressions. `responses` replaces the sample's [y, D]."""
        responses = np.column_stack([sample.y, sample.d]) if responses is None else responses
        controls = DenseDesign(np.empty((sample.n, 0))) if controls is None else controls
        p = controls.shape[1]
        both = controls.beside(instruments) if p else instruments
        factor = Repeats(both).factor(responses)
        own = triangle([[factor[:, :p], factor[:, both.shape[1] :]]])
        spans = Span(controls, responses, factor=own), Span(both, responses, factor=factor)
        return cls(sample, *spans, instruments, names)

    @property
    def count(self) -> int:
        """The number of instruments that add something to the controls and to each other."""
        return self.joint.rank - self.controls.rank

    @property
    def used(self) -> Ints:
        """Their positions among the instruments offered."""
        return self.joint.columns[self.controls.rank :] - self.controls.rank - len(self.controls.redundant)

    @property
    def y(self) -> Floats:
        """The outcome net of the controls."""
        return self.controls.residuals[:, 0]

    @property
    def d(self) -> Floats:
        """The treatments net of the controls."""
        return self.controls.residuals[:, 1:]

    @cached_property
    def fitted(self) -> Floats:
        """The part of `d` that the instruments predict."""
        return self.d - self.joint.residuals[:, 1:]

    @property
    def df(self) -> int:
        """The first stage's residual degrees of freedom."""
        return self.sample.n - self.sample.projection.rank - self.joint.rank

    @cached_property
    def orthonormal(self) -> tuple[Design, Floats]:
        """(X, T) such that X @ T is an orthonormal basis of the instruments net of the controls."""
        transform = self.joint.whitener[:, self.controls.rank :]
        if self.held:
            return DenseDesign(self.joint.design.matmul(transform)), np.eye(self.count)
        return self.joint.design, transform

    @property
    def held(self) -> bool:
        """Whether that basis is small enough to be in memory."""
        return self.count <= _FEW_INSTRUMENTS or self.count * self.sample.n <= _HELD_CELLS

    @cached_property
    def responses(self) -> Responses:
        """The outcome and treatments, as the robust tests take them."""
        return Responses.of(self.y, self.d)

    def check(self, control_names: Sequence[str] = ()) -> None:
        """Refuse a model that these instruments cannot identify."""
        sample = self.sample
        if self.df <= 0:
            raise IdentificationError(
                f"The instruments and controls fit all {sample.n:,} rows exactly, so two-stage least squares "
                "would be ordinary least squares. Use ridge_iv or lasso_iv with a larger penalty."
            )
        check_identified(sample, self.d, span=self.controls, names=control_names)
        check_enough(sample, self.count)
        check_relevant(sample, self.fitted, self.d)

    def two_stage(self) -> Equation:
        """Two-stage least squares."""
        return solve_moments(self.y, self.d, self.sample.projection, self.controls, self.fitted)

    def robust_test(self, vcov: str | None) -> RobustTest:
        """Anderson and Rubin's test, or the sup-score test if the instruments are too many for it."""
        clusters, controls = self.sample.clusters, controls_hat(self.sample, self.controls)
        most = min(
            _MOST_MOMENTS if self.d.shape[1] == 1 else _MOST_PROFILED_MOMENTS,
            independent_units(controls, clusters) // 2,
        )
        if vcov != "iid" and self.count > most:
            return sup_score_test(self.sample, self.instruments, self.controls, vcov)
        statistic = anderson_rubin(
            *self.orthonormal, self.responses.basis, controls, clusters, iid=vcov == "iid"
        )
        return RobustTest(statistic, self.responses.triangle)


def controls_hat(sample: Sample, controls: Span | None) -> Hat:
    """The hat matrix of everything exogenous but the instruments."""
    return Hat(sample.projection, controls, np.empty((sample.n, 0)))


def check_relevant(sample: Sample, instruments: Floats, d: Floats) -> None:
    """Refuse constructed instruments, one for each treatment, that leave the estimate undefined."""
    count, norms = d.shape[1], np.linalg.norm(d, axis=0)
    independent = len(independent_positions(instruments, COLLINEAR * norms)) == count
    if not independent or np.linalg.svd(orthonormalised(instruments).T @ d / norms)[1][-1] < COLLINEAR:
        what = "it at all" if count == 1 else "them separately"
        raise IdentificationError(
            f"treatment={listing(sample.treatment.names)} is not identified: the instruments do not predict "
            f"{what}. Use other instruments."
        )


def sup_score_test(sample: Sample, instruments: Design, controls: Span, vcov: str | None) -> RobustTest:
    """The sup-score test on all the instruments, given the regression of [y, D] on the controls."""
    before = instruments.sq_norms
    if controls.rank:
        check_size(sample.n * controls.rank, f"Removing {controls.rank:,} controls", "Use fewer controls.")
        basis = controls.design.matmul(controls.whitener)
        instruments = instruments.minus(basis, instruments.rmatmul(basis).T)
    live = np.flatnonzero((instruments.sq_norms > _EMPTIED * before) & (before > 0))
    check_enough(sample, len(live))
    responses = Responses.of(controls.residuals[:, 0], controls.residuals[:, 1:])
    statistic = sup_score(
        instruments.take(live),
        responses.basis,
        controls_hat(sample, controls),
        sample.clusters,
        iid=vcov == "iid",
    )
    return RobustTest(statistic, responses.triangle)


def check_enough(sample: Sample, count: int) -> None:
    """Refuse fewer usable instruments than treatments."""
    if count < len(sample.treatment):
        raise IdentificationError(
            f"instruments= ({listing(sample.instruments.names)}) has {counted(count, 'column')} that the "
            f"controls, effects and other instruments do not span, for "
            f"{counted(len(sample.treatment), 'treatment')}. Each treatment needs an instrument of its own."
        )
