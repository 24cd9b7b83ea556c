"""Non-negative weights that approximately balance many columns (Athey, Imbens and Wager 2018)."""

import numpy as np
from scipy import linalg

from causalshrink.arrays import Floats
from causalshrink.errors import ConvergenceError
from causalshrink.runtime import progress
from causalshrink.solvers.regression import Columns

_MAX_ITERATIONS = 20_000
_MAX_NEWTON_COLUMNS = 1500
_DUALITY_GAP = 1e-3


def balancing_weights(columns: Columns, scale: Floats, gap: Floats) -> Floats:
    """The g ≥ 0 with root'g = 1 that minimises ‖g‖² + ‖(gap − X'g)/scale‖∞²; the weights are root · g.

    The dual has one variable a column and needs only products with X. With Z = [X/scale, root] and
    δ = [gap/scale, 1], it minimises ‖(Zθ)₊‖²/2 − δ'θ + ‖θ without its last entry‖₁²/2, and g = (Zθ)₊.
    """
    from scipy import optimize

    dual, p = _Dual(columns, scale, gap), columns.p
    start = np.append(np.zeros(2 * p), 1.0)
    bounds = optimize.Bounds(np.append(np.zeros(2 * p), -np.inf), np.inf)
    with progress("Balancing weights") as bar:
        for tolerance in (1e-7, 1e-11, 0.0):
            options = {
                "ftol": tolerance,
                "gtol": 1e-12,
                "maxiter": _MAX_ITERATIONS,
                "maxfun": 2 * _MAX_ITERATIONS,
            }
            start = optimize.minimize(
                dual.split,
                start,
                jac=True,
                method="L-BFGS-B",
                bounds=bounds,
                options=options,
                callback=lambda _: bar.update(),
            ).x
            theta = dual.joined(start)
            exact = dual.polished(theta)
            if exact is not None:
                return dual.weights(exact)
            if p > _MAX_NEWTON_COLUMNS and dual.relative_gap(theta) < 1e-6:
                break
    if not dual.relative_gap(theta) < _DUALITY_GAP:
        raise ConvergenceError(
            "The balancing weights did not converge: the columns are too nearly collinear. Use "
            "method='balanced', or fewer columns."
        )
    return dual.weights(theta)


class _Dual:
    """The dual problem, with θ multiplied by the number of rows so that its entries are of order 1."""

    def __init__(self, columns: Columns, scale: Floats, gap: Floats) -> None:
        self.design, self.root, self.n = columns.design, columns.root, columns.mass
        # No weights can balance a column that does not vary, so it must not set the maximum.
        self.inverse = (columns.sq_norms > 0) / scale
        self.target = np.append(gap * self.inverse, 1.0)

    def _positive_part(self, theta: Floats) -> Floats:
        return np.maximum(self.design.matmul(theta[:-1] * self.inverse) + theta[-1] * self.root, 0)

    def _imbalance(self, weights: Floats) -> Floats:
        return self.target - np.append(self.design.rmatmul(weights) * self.inverse, self.root @ weights)

    def _value(self, theta: Floats, part: Floats, size: float) -> float:
        return float((part @ part + size**2) / (2 * self.n) - self.target @ theta)

    def weights(self, theta: Floats) -> Floats:
        part = self._positive_part(theta)
        return part / (self.root @ part)

    @staticmethod
    def joined(halves: Floats) -> Floats:
        positive, negative = np.split(halves[:-1], 2)
        return np.append(positive - negative, halves[-1])

    def split(self, halves: Floats) -> tuple[float, Floats]:
        """The value and gradient in the positive and negative parts of θ, in which it is smooth."""
        theta, size = self.joined(halves), halves[:-1].sum()
        part = self._positive_part(theta)
        left, slope = self._imbalance(part / self.n), size / self.n
        return self._value(theta, part, size), np.concatenate(
            [slope - left[:-1], slope + left[:-1], -left[-1:]]
        )

    def relative_gap(self, theta: Floats) -> float:
        """How far the weights' objective can be above the minimum, as a share of it."""
        part = self._positive_part(theta)
        weights = part / (self.root @ part)
        primal = self.n * (weights @ weights + np.abs(self._imbalance(weights)[:-1]).max() ** 2) / 2
        return float(1 + self._value(theta, part, np.abs(theta[:-1]).sum()) / primal)

    def polished(self, theta: Floats) -> Floats | None:
        """The exact solution, if Newton steps on the active rows and columns reach it from θ."""
        signs = np.sign(theta[:-1])
        for _ in range(6):
            active, rows = np.flatnonzero(signs), np.flatnonzero(self._positive_part(theta))
            if not 0 < len(active) <= _MAX_NEWTON_COLUMNS or not len(rows):
                return None
            block, root, inverse = self.design.take(active).rows(rows), self.root[rows], self.inverse[active]
            inner = block.gram() * np.outer(inverse, inverse) + np.outer(signs[active], signs[active])
            sums = block.rmatmul(root) * inverse
            hessian = np.block([[inner, sums[:, None]], [sums, root @ root]])
            chosen, theta = np.append(active, -1), np.zeros_like(theta)
            theta[chosen] = linalg.lstsq(hessian, self.n * self.target[chosen], 1e-12, lapack_driver="gelsy")[
                0
            ]
            part = self._positive_part(theta)
            if part.any() and self.relative_gap(theta) < 1e-11:
                return theta
            left = self._imbalance(part / self.n)[:-1]
            entering = (signs == 0) & (np.abs(left) > signs @ theta[:-1] / self.n)
            signs = np.where(entering, np.sign(left), signs * (signs * theta[:-1] > 0))
        return None
