"""The household error: its variance, by ELL's logistic model, and its shape, as a normal mixture."""

import numpy as np
from scipy import special

from causalshrink.arrays import Floats

NORMAL = np.array([[1.0], [0.0], [1.0]])
"""A shape has one column a component, and rows of shares, means and standard deviations."""

_MOST_COMPONENTS = 3
# Too narrow a component would fit ties; too wide a one would let two outliers set mean welfare.
_NARROWEST, _WIDEST = 0.2, 2.5


def variance_response(residuals: Floats) -> Floats:
    """log(e² / (A − e²)) with A = 1.05 max e², the response of ELL's variance model."""
    squares = np.maximum(residuals**2, 1e-10 * np.mean(residuals**2))
    return special.logit(squares / (1.05 * squares.max()))


def variance_curve(index: Floats, noise: Floats | float) -> Floats:
    """E[e²] / A to second order, given the variance model's fitted index and residual variance."""
    share = special.expit(index)
    # The expansion could turn negative once the residual variance passes 16; it is near 5 for normal errors.
    return share * (1 + np.minimum(noise, 12) / 2 * (1 - share) * (1 - 2 * share))


def choose_shape(errors: Floats, weights: Floats) -> Floats:
    """The mixture of up to three normals that BIC prefers for errors of unit variance."""
    effective = weights.sum() ** 2 / (weights @ weights)
    best, lowest = NORMAL, np.inf
    for count in range(1, _MOST_COMPONENTS + 1):
        steps = np.arange(count)
        start = np.array([np.full(count, 1 / count), np.zeros(count), 0.6 * 1.7**steps])
        shape, fit = refine_shape(start, errors, weights, 100 if count > 1 else 1)
        criterion = (3 * count - 1) * np.log(effective) - 2 * effective * fit
        if criterion >= lowest:
            break
        best, lowest = shape, criterion
    return best


def refine_shape(shape: Floats, errors: Floats, weights: Floats, steps: int) -> tuple[Floats, float]:
    """Take EM steps. Returns the shape, scaled to mean 0 and variance 1, and its mean log-likelihood."""
    shares, means, sds = shape[:, :, None]
    weights = weights / weights.sum()
    for step in range(steps + 1):
        densities = shares / sds * np.exp(-np.minimum(((errors - means) / sds) ** 2 / 2, 500))
        total = densities.sum(axis=0)
        if step < steps:
            membership = densities * (weights / total)
            shares = np.maximum(membership.sum(axis=1, keepdims=True), 1e-12)
            means = (membership @ errors)[:, None] / shares
            squares = (membership @ errors**2)[:, None] / shares
            sds = np.sqrt(np.clip(squares - means**2, _NARROWEST**2, _WIDEST**2))
    means = means - np.sum(shares * means)
    spread = np.sqrt(np.sum(shares * (means**2 + sds**2)))
    return np.hstack([shares, means / spread, sds / spread]).T, float(weights @ np.log(total))


def draw_errors(shapes: Floats, size: tuple[int, int], generator: np.random.Generator) -> Floats:
    """Errors of unit variance, each row from its own shape or all from one."""
    normals = generator.standard_normal(size)
    if shapes.shape[2] == 1:
        return normals
    shares, means, sds = shapes.transpose(1, 0, 2)
    uniforms = generator.random(size, dtype=np.float32)
    component = np.arange(len(shapes))[:, None] * shapes.shape[2]
    for edge in np.cumsum(shares, axis=1).T[:-1]:
        component = component + (uniforms > edge[:, None])
    return means.take(component) + sds.take(component) * normals
