"""An interval that allows for each row's part in its own first-stage fit."""

from dataclasses import replace

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.causal.iv.stages import Stages, controls_hat
from causalshrink.design.dense import DenseDesign
from causalshrink.design.factor import coarsest
from causalshrink.inference.inversion import Responses, RobustTest
from causalshrink.inference.iv_statistics import anderson_rubin

# A bias of fewer standard errors than this costs a 95% interval a tenth of a point.
_NEGLIGIBLE = 0.1
_WHOLE = 0.99


def jackknife_score_test(
    stages: Stages, y: Floats, d: Floats, fitted: Floats, errors: Floats
) -> RobustTest | None:
    """The test that y − db is uncorrelated with the first-stage fit less each row's, or cluster's, own part.

    That part pulls the estimate towards least squares and shrinks its standard error as it does so. The
    result is None if it is negligible beside the standard `errors`, or is the whole fit.
    """
    sample, count = stages.sample, d.shape[1]
    if stages.count == count or not stages.held:
        return None
    own = _own_part(stages)
    residuals = y - d @ np.linalg.solve(fitted.T @ d, fitted.T @ y)
    bias = np.linalg.solve(fitted.T @ d, own.T @ residuals)
    share = np.abs(np.linalg.eigvals(np.linalg.solve(fitted.T @ d, own.T @ d))).max()
    if np.all(np.abs(bias) <= _NEGLIGIBLE * errors) or share > _WHOLE:
        return None
    instruments, responses = DenseDesign(np.linalg.qr(fitted - own)[0]), Responses.of(y, d)
    controls = controls_hat(sample, stages.controls)
    statistic = anderson_rubin(
        instruments, np.eye(count), responses.basis, controls, sample.clusters, iid=False
    )
    return RobustTest(replace(statistic, name="jackknife score"), responses.triangle)


def _own_part(stages: Stages) -> Floats:
    """The diagonal, or block diagonal, of the projection on the instruments, times the treatments."""
    basis, clusters = stages.orthonormal[0].to_dense(), stages.sample.clusters
    if not clusters:
        return np.einsum("ij,ij->i", basis, basis)[:, None] * stages.d
    groups = coarsest(clusters)
    return np.column_stack(
        [np.einsum("ij,ij->i", basis, groups.sums(basis * d[:, None])[groups.codes]) for d in stages.d.T]
    )
