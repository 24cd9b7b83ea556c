"""What ridge IV reads from its jackknife moments: the estimate, the tests and the first stage."""

from dataclasses import replace

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.causal.iv.first_stage import first_stage_result
from causalshrink.design.factor import Factor
from causalshrink.inference.covariance import Covariance
from causalshrink.inference.inversion import Responses, RobustTest
from causalshrink.inference.iv_statistics import JackknifeAR, Moments
from causalshrink.inference.jackknife import JackknifeMoments, Smoother
from causalshrink.results.estimate import Result
from causalshrink.sample.sample import Sample


def jackknife_estimate(
    moments: JackknifeMoments, responses: Responses, clusters: Factor | None, shift: float | None = None
) -> tuple[Floats, Covariance]:
    """Solve D'(A − shift)(y − Dβ) = 0. With a shift, the variance takes D net of the residual."""
    d, y = responses.triangle[:, :-1], responses.triangle[:, -1]
    scale = np.linalg.norm(d, axis=0)
    d, form = d / scale, moments.form - (shift or 0.0) * np.eye(len(y))
    bread = np.linalg.inv(d.T @ form @ d)
    estimates = bread @ d.T @ form @ y
    e = y - d @ estimates
    if shift is not None and e @ e > 0:
        d = d - np.outer(e, e @ d) / (e @ e)
    exact, bound = (np.einsum("kslt,ka,s,lb,t->ab", each, d, e, d, e) for each in moments.covariances())
    meat = exact if np.linalg.eigvalsh(exact)[0] > 0 else bound
    words = f"clustered by {clusters.name}" if clusters else "heteroskedasticity-robust"
    matrix, df = bread @ meat @ bread.T / np.outer(scale, scale), np.full(len(scale), np.inf)
    return estimates / scale, Covariance(matrix, df, "many-instrument", f"many-instrument ({words})")


def fuller_shift(moments: JackknifeMoments, smoother: Smoother, n: int) -> float:
    """HFUL's α. A is rescaled like a projection, so that shrinkage does not magnify Fuller's 1/n."""
    size = smoother.shares @ smoother.shares / smoother.shares.sum()
    least = np.linalg.eigvalsh(moments.form)[0] / size
    return float(size * (least - (1 - least) / n) / (1 - (1 - least) / n))


def jackknife_tests(
    moments: JackknifeMoments, smoother: Smoother, responses: Responses
) -> tuple[RobustTest, RobustTest]:
    """The score test and the Anderson–Rubin test."""
    count, shares = len(moments.form) - 1, smoother.shares / smoother.shares.max()
    form, shape = (moments.form + moments.form.T) / 2, np.sum(shares**2) ** 3 / np.sum(shares**3) ** 2
    exact, bound = (each[:count, :, :count].transpose(1, 3, 0, 2).copy() for each in moments.covariances())
    score = Moments("score", form[:count], exact if _positive(exact) else bound, count, np.inf)
    quadratic = JackknifeAR(form, moments.pairs, float(shape))
    return RobustTest(score, responses.triangle), RobustTest(quadratic, responses.triangle)


def _positive(variances: Floats) -> bool:
    """Whether the moments' covariance is positive in every direction tried; for one treatment, in all."""
    traces = np.einsum("stkk->st", variances)
    tried = np.random.default_rng(0).standard_normal((200, len(traces)))
    tried = np.vstack([tried, np.linalg.eigh(traces + traces.T)[1].T])
    matrices = np.einsum("ns,nt,stkl->nkl", tried, tried, variances)
    return bool(np.linalg.eigvalsh(matrices).min() >= -1e-10 * np.abs(variances).max())


def jackknife_first_stage(
    sample: Sample,
    moments: JackknifeMoments,
    responses: Responses,
    like: Covariance,
    statistics: dict[str, float],
) -> Result:
    """Each treatment on its own jackknifed prediction; an in-sample fit would look strong on pure noise."""
    d = responses.triangle[:, :-1]
    lengths = np.einsum("ka,kl,la->a", d, moments.lengths, d)
    spread = np.einsum("kslt,ka,sa,lb,tb->ab", moments.covariances()[0], d, d, d, d)
    variance = replace(like, matrix=spread / np.outer(lengths, lengths))
    slopes = np.einsum("ka,kl,la->a", d, moments.form, d) / lengths
    note = "The standard error is that under no first stage, and overstates the error of a strong one."
    return first_stage_result(
        sample, [["Jackknifed prediction"]] * len(slopes), slopes, variance, statistics, (note,)
    )
