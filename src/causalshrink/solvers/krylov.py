"""Ridge without a factorisation: conjugate gradients for many penalties and training sets at once."""

from collections.abc import Callable

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.errors import ConvergenceError
from causalshrink.runtime import check_size, checkpoint, kernel, progress
from causalshrink.solvers.regression import Columns

MAX_ITERATIONS = 20_000
# Two penalties closer than this, relatively, are moved apart before their solutions are differenced.
_SMALLEST_GAP = 1e-5

Product = Callable[[Floats], Floats]
"""Takes one vector a row and multiplies each by its own system's symmetric matrix."""


def is_huge(n: int, p: int) -> bool:
    """Whether a design is far too large to be dense, so that passes count for more than the last digits."""
    return n * p >= 1e10


def relative_residual(columns: Columns, *, tuning: bool = False) -> float:
    """Where to stop: at a factorisation's precision, unless the design is too large to have one.

    Even there the error is far below the sampling error. A held-out loss needs fewer digits still.
    """
    return (1e-7 if is_huge(columns.n, columns.p) else 1e-10) * (1e3 if tuning else 1)


@kernel()
def _advance(
    basis: Floats, beta: Floats, pivots: Floats, steps: Floats, directions: Floats, solutions: Floats
) -> None:
    for k in range(steps.shape[0]):
        for level in range(steps.shape[1]):
            step, inverse = steps[k, level], 1 / pivots[k, level]
            if step != 0:
                direction, solution = directions[k, level], solutions[k, level]
                for j in range(len(direction)):
                    direction[j] = (basis[k, j] - beta[k] * direction[j]) * inverse
                    solution[j] += step * direction[j]


def shifted_solve(product: Product, targets: Floats, shifts: Floats, tolerance: float) -> Floats:
    """Solve (Aₖ + σI) x = targetsₖ for every σ in row k of `shifts`; the result is systems × shifts × p.

    Shifting a matrix leaves its Lanczos vectors unchanged, so one product an iteration serves every
    shift. Each shift keeps its own LDL' recurrence of the tridiagonal matrix (Saad 2003, D-Lanczos).
    """
    shape = (*shifts.shape, targets.shape[1])
    check_size(2 * np.prod(shape), f"Ridge at {shape[1]:,} penalties", "Give a shorter grid.")
    solutions, directions = np.zeros(shape), np.zeros(shape)
    norms = np.linalg.norm(targets, axis=1)
    running = norms > 0
    basis = targets / np.where(running, norms, 1)[:, None]
    previous, beta = np.zeros_like(basis), np.zeros(len(basis))
    pivots, steps = np.ones(shape[:2]), np.ones(shape[:2]) * running[:, None]
    with progress("Ridge iterations") as bar:
        for _ in range(MAX_ITERATIONS):
            if not running.any():
                return np.multiply(solutions, norms[:, None, None], out=solutions)
            checkpoint()
            image = product(basis) - beta[:, None] * previous
            alpha = np.einsum("kj,kj->k", basis, image)
            image -= alpha[:, None] * basis
            pivots = np.where(steps != 0, alpha[:, None] + shifts - beta[:, None] ** 2 / pivots, 1.0)
            _advance(basis, beta, pivots, steps, directions, solutions)
            beta = np.linalg.norm(image, axis=1)
            # The next step's size is also the relative norm of the residual.
            steps *= -beta[:, None] / pivots
            running = np.abs(steps).max(axis=1) > tolerance
            steps[~running[:, None] | (np.abs(steps) < 1e-17)] = 0
            beta *= running
            previous, basis = basis, np.ascontiguousarray(image / np.where(running, beta, np.inf)[:, None])
            bar.update()
    raise ConvergenceError(
        f"Conjugate gradients did not converge in {MAX_ITERATIONS:,} iterations: the columns are too nearly "
        "collinear for so small a penalty. Use a larger penalty, and leave standardize on."
    )


def ridge_solve(
    product: Product,
    targets: Floats,
    sq_norms: Floats,
    scale: Floats,
    levels: Floats,
    tolerance: float,
) -> Floats:
    """Solve (Sₖ + λ diag(scaleₖ)²) b = targetsₖ for each λ in row k of `levels`.

    `product` applies the Gram matrices Sₖ, whose diagonals are `sq_norms`. Empty columns get zero.
    """
    live = (sq_norms > 0) & np.isfinite(scale)
    penalties = np.where(live, scale, 0.0) ** 2
    if levels.shape[1] == 1 and levels.all():
        # With one penalty nothing is shared, so the system can be given a unit diagonal.
        ridge, levels = levels * penalties, np.zeros_like(levels)
        squares = sq_norms + ridge
    else:
        ridge, squares = np.zeros(1), penalties
    inverse = live / np.sqrt(np.where(live, squares, 1.0))

    def scaled(vectors: Floats) -> Floats:
        coefs = vectors * inverse
        return (product(coefs) + ridge * coefs) * inverse

    solutions = shifted_solve(scaled, np.ascontiguousarray(targets * inverse), levels, tolerance)
    return np.multiply(solutions, inverse[:, None], out=solutions)


class Krylov:
    """Ridge on all the rows, through products with X'X alone. It mirrors `Spectrum`."""

    def __init__(self, columns: Columns, scale: Floats) -> None:
        self.columns, self.scale = columns, scale

    def solve(self, targets: Floats, levels: Floats) -> Floats:
        """(X'X + λ diag(scale)²)⁻¹ times each row of `targets`, as targets × levels × p."""
        return ridge_solve(
            lambda vectors: self.columns.design.gram_product(vectors.T).T,
            targets,
            self.columns.sq_norms[None],
            self.scale[None],
            np.tile(levels, (len(targets), 1)),
            relative_residual(self.columns),
        )

    def path(self, y: Floats, xty: Floats, levels: Floats) -> Floats:
        """The coefficients, one row a level."""
        return self.solve(xty[None], levels)[0]

    def solve_twice(self, targets: Floats, level: float, second: float) -> tuple[Floats, Floats]:
        """u = (S + λ)⁻¹t and (S + κ)⁻¹λu for each row t, with λ = `level` ≥ κ = `second`.

        The product of the two inverses is their divided difference, so one run gives both.
        """
        if level == 0:
            return self.solve(targets, np.zeros(1))[:, 0], np.zeros_like(targets)
        middle, gap = (level + second) / 2, max(level - second, _SMALLEST_GAP * level)
        solutions = self.solve(targets, np.array([level, middle + gap / 2, middle - gap / 2]))
        return solutions[:, 0], (solutions[:, 2] - solutions[:, 1]) * (level / gap)
