"""The one covariance routine: classical, heteroskedasticity-robust and cluster-robust."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causalshrink.arrays import Floats
from causalshrink.checks import check_choice
from causalshrink.design.factor import Factor, coarsest
from causalshrink.errors import IdentificationError, InferenceWarning, InputError, warn
from causalshrink.inference.cluster_leverage import SATURATED, Scores, adjusted_cluster_scores
from causalshrink.inference.equation import Equation

KINDS = ("iid", "HC0", "HC1", "HC2", "HC3", "CR0", "CR1", "CR2", "CR3")

_WORDS = {
    "iid": "classical",
    "HC0": "heteroskedasticity-robust",
    "HC1": "heteroskedasticity-robust",
    "HC2": "heteroskedasticity-robust",
    "HC3": "heteroskedasticity-robust",
    "CR0": "no small-sample correction",
    "CR1": "Stata's correction",
    "CR2": "Bell-McCaffrey correction",
    "CR3": "jackknife correction",
}


@dataclass(frozen=True, eq=False)
class Covariance:
    """A covariance matrix, each coefficient's degrees of freedom, and what to call it."""

    matrix: Floats
    df: Floats
    kind: str
    description: str


def resolve_kind(vcov: str | None, clusters: Sequence[Factor]) -> str:
    """The covariance that `vcov` asks for, refusing one that does not fit the clusters."""
    if vcov is None:
        return "CR3" if clusters else "HC3"
    check_choice("vcov", vcov, KINDS)
    if vcov.startswith("CR") and not clusters:
        raise InputError(f"vcov={vcov!r} needs cluster=. Give it, or use 'HC{vcov[2]}'.")
    if clusters and not vcov.startswith("CR"):
        raise InputError(f"vcov={vcov!r} would ignore cluster=. Use 'CR0' to 'CR3', or drop cluster=.")
    return vcov


def covariance(
    equations: Sequence[Equation], vcov: str | None, clusters: Sequence[Factor] = ()
) -> Covariance:
    """The joint covariance of the estimates of one or more equations on the same rows."""
    kind = resolve_kind(vcov, clusters)
    for equation in equations:
        if len(equation.residuals) <= equation.hat.rank:
            raise IdentificationError(
                f"The final regression has {equation.hat.rank:,} parameters for "
                f"{len(equation.residuals):,} rows, "
                "which leaves nothing to estimate the errors from. Use fewer controls or a larger penalty."
            )
    df = np.concatenate([np.full(len(each.estimates), float(_residual_df(each))) for each in equations])
    if kind == "iid":
        return Covariance(_classical(equations), df, kind, "iid (classical)")
    if clusters:
        return _clustered(equations, kind, clusters)
    parts = [_row_scores(equation, kind) for equation in equations]
    if vcov is None:
        # The t distribution on n − k is too narrow when a handful of rows decide the estimate.
        effective = np.concatenate([part.df for part in parts])
        df = np.where(effective < np.minimum(df / 6, 30), effective, df)
    return Covariance(_sandwich(equations, parts, "row"), df, kind, _describe(kind, _WORDS[kind], parts))


def _residual_df(equation: Equation) -> int:
    return len(equation.residuals) - equation.rank


def _describe(kind: str, words: str, parts: Sequence[Scores]) -> str:
    return f"{kind} ({'; '.join(dict.fromkeys([words, *(part.caveat for part in parts if part.caveat)]))})"


def _classical(equations: Sequence[Equation]) -> Floats:
    owner = np.repeat(np.arange(len(equations)), [len(each.estimates) for each in equations])
    residuals = np.column_stack([each.residuals / np.sqrt(_residual_df(each)) for each in equations])
    influence = np.hstack([each.influence for each in equations])
    return (influence.T @ influence) * (residuals.T @ residuals)[np.ix_(owner, owner)]


def _row_scores(equation: Equation, kind: str) -> Scores:
    influence, n = equation.influence, len(equation.residuals)
    df, unseen, caveat = _effective_df(influence), np.zeros(influence.shape[1]), ""
    if kind in ("HC0", "HC1"):
        factor = np.full(n, np.sqrt(n / _residual_df(equation) if kind == "HC1" else 1))
    else:
        factor = 1 - equation.hat.leverage
        saturated = factor < SATURATED
        factor[saturated], unseen = np.inf, np.square(influence[saturated]).sum(axis=0)
        factor **= -1.0 if kind == "HC3" else -0.5
        caveat = "" if equation.hat.projection.direct else "leverage of the smaller effects averaged"
    factor *= equation.residuals
    return Scores(influence * factor[:, None], df, unseen, caveat)


def _effective_df(influence: Floats) -> Floats:
    shares = influence / np.abs(influence).max(axis=0)
    shares *= shares
    return np.maximum(shares.sum(axis=0) ** 2 / np.einsum("ij,ij->j", shares, shares) - 1, 1)


def _sandwich(equations: Sequence[Equation], parts: Sequence[Scores], unit: str) -> Floats:
    """Sum the scores' outer products. Errors that the fit hides get the average error variance."""
    scores = np.hstack([part.values for part in parts])
    matrix = scores.T @ scores
    hidden = np.concatenate(
        [
            part.unseen * (each.residuals @ each.residuals) / _residual_df(each)
            for each, part in zip(equations, parts, strict=True)
        ]
    )
    shares = np.concatenate(
        [
            part.unseen / np.square(each.influence).sum(axis=0)
            for each, part in zip(equations, parts, strict=True)
        ]
    )
    if shares.max(initial=0) > 0.25:
        warn(
            f"An estimate rests on a single {unit} that the model fits exactly, such as the only treated "
            f"{unit}, so no robust variance exists for it. Its errors are taken to be independent and "
            "like the others'; if they are not, the interval is wrong.",
            InferenceWarning,
        )
    return matrix + np.diag(hidden)


def _clustered(equations: Sequence[Equation], kind: str, clusters: Sequence[Factor]) -> Covariance:
    fewest = coarsest(clusters).levels

    def one_way(groups: Factor) -> tuple[Floats, list[Scores]]:
        parts = [_cluster_scores(equation, kind, groups, clusters, fewest) for equation in equations]
        return _sandwich(equations, parts, "cluster"), parts

    ways = [one_way(factor) for factor in clusters]
    df = np.min([np.concatenate([part.df for part in parts]) for _, parts in ways], axis=0)
    matrix = ways[0][0]
    if len(clusters) == 2:
        matrix = _two_way(matrix, ways[1][0], one_way(clusters[0].interact(clusters[1]))[0], kind)
    words = f"clustered by {' and '.join(factor.name for factor in clusters)}; {_WORDS[kind]}"
    return Covariance(matrix, df, kind, _describe(kind, words, [part for _, parts in ways for part in parts]))


def _cluster_scores(
    equation: Equation, kind: str, groups: Factor, clusters: Sequence[Factor], fewest: int
) -> Scores:
    if kind in ("CR2", "CR3"):
        return adjusted_cluster_scores(equation, groups, 1.0 if kind == "CR3" else 0.5)
    n, k = equation.influence.shape
    values = groups.sums(equation.influence * equation.residuals[:, None])
    if kind == "CR1":
        effects = equation.hat.projection.effects
        # Effects nested in clusters cost no degrees of freedom beyond the intercept that they span.
        rank = equation.rank - (max(effects.nested_rank(clusters) - 1, 0) if effects else 0)
        values *= np.sqrt(fewest / (fewest - 1) * (n - 1) / (n - rank))
    return Scores(values, np.full(k, fewest - 1.0), np.zeros(k))


def _two_way(first: Floats, second: Floats, both: Floats, kind: str) -> Floats:
    """Cameron, Gelbach and Miller's sum. CR2 and CR3 never fall below either one-way variance."""
    matrix, floor = first + second - both, np.maximum(np.diag(first), np.diag(second))
    if kind in ("CR0", "CR1"):
        if np.all(np.diag(matrix) > 0):
            return matrix
        warn(
            "A two-way clustered variance was negative; the larger one-way variance is used.",
            InferenceWarning,
        )
    scale = np.sqrt(np.where(floor > 0, floor, 1.0))
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    matrix = (vectors * np.maximum(values, 0)) @ vectors.T * np.outer(scale, scale)
    return matrix + np.diag(np.maximum(floor - np.diag(matrix), 0))
