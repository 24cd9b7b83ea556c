"""Refusing treatments whose effects the data cannot identify."""

from collections.abc import Sequence

import numpy as np

from causalshrink.arrays import Floats, Mask
from causalshrink.design.qr import independent_positions
from causalshrink.design.span import Span
from causalshrink.errors import IdentificationError, InputError, listing
from causalshrink.sample.sample import Sample
from causalshrink.solvers.family import least_squares_many
from causalshrink.solvers.regression import Columns, Regression, fill_xty

# Looser than for controls, because single-precision files leave this much of an exact identity.
_SPANNED = 3e-7
_MAX_SCREENED = 2000


def binary_rows(sample: Sample, role: str) -> Mask:
    """The rows where the treatment or instrument is 1, refusing one that is not binary or is constant."""
    block = getattr(sample, role)
    names, values = block.names, block.values[:, 0]
    if len(names) > 1:
        raise InputError(f"{role}= must be one 0/1 variable, but gives {listing(names)}. Fit one at a time.")
    if block.terms and block.terms[0].categorical and block.terms[0].parts[0].kind == "column":
        # Alphabetical order would make "Untreated" the treated arm.
        variable, _, level = names[0].removesuffix("]").rpartition("[")
        if level.lower() not in ("1", "true", "y", "yes", "treat", "treated", "treatment"):
            raise InputError(
                f"{role}={variable!r} holds labels, which do not say whether {level!r} is 1 or 0. "
                f"Write {role}=\"I({variable} == 'label')\" with the label that is 1."
            )
    if np.any((values != 0) & (values != 1)):
        found = np.unique(values)
        raise InputError(
            f"{role}={names[0]!r} must be binary, 0/1 or True/False, but takes the values "
            f"{', '.join(f'{value:g}' for value in found[:5])}{' and more' * (len(found) > 5)}. "
            f"Recode it, or use {'double_selection' if role == 'treatment' else 'lasso_iv'}."
        )
    if not np.ptp(values):
        raise IdentificationError(
            f"{role}={names[0]!r} is {values[0]:g} in every row, so there are no "
            f"{'controls' if values[0] else 'treated rows'}. Check the column and the rows that were dropped."
        )
    return values == 1


def check_identified(
    sample: Sample,
    residuals: Floats,
    targets: Sequence[int] | None = None,
    span: Span | None = None,
    names: Sequence[str] = (),
) -> None:
    """Refuse a treatment with no variation of its own.

    `residuals` holds the treatments at `targets` (all, by default) net of the controls. If it came
    from a `span` of the columns called `names`, with the treatments as its last responses, the
    message says which of them are to blame.
    """
    targets = range(residuals.shape[1]) if targets is None else targets
    raw = sample.treatment.values[:, targets]
    floors = _SPANNED * np.linalg.norm((raw - raw.mean(axis=0)) * sample.projection.root[:, None], axis=0)
    kept = independent_positions(residuals, floors)
    if len(kept) == len(floors):
        return
    k = int(np.setdiff1d(np.arange(len(floors)), kept)[0])
    name = sample.treatment.names[targets[k]]
    if not np.ptp(raw[:, k]):
        cause, remedy = "is the same in every row", "Check the column and the rows that were dropped."
    elif np.linalg.norm(sample.d[:, targets[k]]) <= floors[k]:
        cause, remedy = f"does not vary{sample.beyond}", "Absorb coarser effects, or keep fewer controls."
    elif np.linalg.norm(residuals[:, k]) > floors[k]:
        cause = "is a linear combination of the other treatments and the controls"
        remedy = "Drop one treatment."
    else:
        blamed = ""
        if span is not None:
            sizes = np.abs(span.coefs[:, k - len(floors)]) * np.sqrt(span.design.sq_norms)
            blamed = f" ({listing(names[j] for j in span.columns[sizes > 10 * floors[k]])})"
        cause, remedy = f"is spanned by the controls{blamed}", "Leave out the controls that determine it."
    raise IdentificationError(f"treatment={name!r} {cause}, so its effect is not identified. {remedy}")


def check_not_spanned(sample: Sample, columns: Columns, regressions: list[Regression] | None = None) -> None:
    """Refuse a treatment that all the controls span together, though a lasso may not select them all.

    The treatments' `regressions` on the columns, if they are at hand, save a pass.
    """
    live = np.flatnonzero(columns.sq_norms[: len(sample.controls)])
    if not 0 < len(live) < min(sample.n - sample.projection.rank - 1, _MAX_SCREENED):
        return
    screened, d = columns, sample.d
    if columns.gram is None and sample.n > 2 * len(live):
        # What holds in every row holds in a few, and those are far cheaper to check.
        rows = np.linspace(0, sample.n - 1, len(live) + len(live) // 20 + 10).astype(int)
        screened, d, regressions = Columns(columns.design.rows(rows), columns.root[rows]), d[rows], None
    regressions = regressions or [Regression(screened, column) for column in d.T]
    fill_xty(regressions)
    coefs = least_squares_many(regressions, live[screened.sq_norms[live] > 0])
    # A Gram matrix only screens; the verdict comes from QR.
    if any(each.xty @ b >= (1 - 1e-6) * each.yty for each, b in zip(regressions, coefs, strict=True)):
        span = Span(columns.design, sample.d, live)
        # With more treatments than spare rows they are collinear by counting alone, which is no fault.
        if span.rank + sample.projection.rank + len(regressions) <= sample.n:
            check_identified(sample, span.residuals, span=span, names=sample.controls.names)
