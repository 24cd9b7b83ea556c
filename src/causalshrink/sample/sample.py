"""The estimation sample: one set of rows for every role."""

from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from causalshrink.arrays import Floats, Ints, Variable
from causalshrink.checks import RandomState, check_seed
from causalshrink.design.base import Design
from causalshrink.design.factor import Factor
from causalshrink.design.projection import Projection
from causalshrink.errors import (
    DroppedColumnsWarning,
    DroppedRowsWarning,
    InputError,
    counted,
    listing,
    warn,
)
from causalshrink.results.records import SampleInfo
from causalshrink.sample.arguments import is_absent, is_dask, read_source
from causalshrink.sample.columnar import as_frame
from causalshrink.sample.frames import has_column
from causalshrink.sample.roles import check_clusters, separate_roles
from causalshrink.sample.rows import common_rows, role_factors, usable_rows
from causalshrink.sample.sources import Block, FrameSource, Source
from causalshrink.sample.syntax import uses_dot
from causalshrink.tuning.rule import Context

_BLOCK_ROLES = ("outcome", "treatment", "instruments", "controls", "keep")
_preserving = ContextVar("preserving", default=False)


@contextmanager
def preserving_raw() -> Iterator[None]:
    """Let no raw design be overwritten, because what follows the fit will read it."""
    token = _preserving.set(True)
    try:
        yield
    finally:
        _preserving.reset(token)


@dataclass(frozen=True, kw_only=True, eq=False)
class Sample:
    """Every role's data on the rows that are usable in all of them.

    Attributes
    ----------
    weights : Positive with mean 1, or None.
    groups : Further groupings that an estimator asked for, such as subgroups or areas, as labels.
    rows : The positions of the sample's rows among the `n_input` given; None if none was dropped.
    input_index : The user's pandas index, if there was one.
    dropped_rows : How many rows were left out, by reason.
    """

    n: int
    outcome: Block
    treatment: Block
    instruments: Block
    controls: Block
    keep: Block
    weights: Floats | None
    weights_name: str | None
    clusters: tuple[Factor, ...]
    effects: tuple[Factor, ...]
    groups: pd.DataFrame | None
    n_input: int
    rows: Ints | None
    input_index: pd.Index | None
    dropped_rows: dict[str, int]

    @property
    def index(self) -> pd.Index:
        """The user's labels for the sample's rows, or their positions in the input."""
        index = pd.RangeIndex(self.n_input) if self.input_index is None else self.input_index
        return index if self.rows is None else index[self.rows]

    @property
    def info(self) -> SampleInfo:
        """What a result records of the sample."""
        return SampleInfo(
            nobs=self.n,
            dropped_rows=self.dropped_rows,
            clusters={factor.name: factor.levels for factor in self.clusters},
            absorbed={factor.name: factor.levels for factor in self.effects},
            weights=self.weights_name,
            n_controls=len(self.controls),
            n_keep=len(self.keep),
            n_instruments=len(self.instruments),
        )

    def without_rows(self, positions: Ints, reason: str) -> Sample:
        """The sample less some of its rows, which are reported as dropped."""
        warn(f"Dropped {counted(len(positions), 'row')} of {self.n_input:,}: {reason}.", DroppedRowsWarning)
        kept = np.delete(np.arange(self.n), positions)
        blocks = {role: getattr(self, role) for role in _BLOCK_ROLES}
        clusters = tuple(factor.rows(kept) for factor in self.clusters)
        check_clusters(clusters)
        return replace(
            self,
            n=len(kept),
            **{role: replace(block, design=block.design.rows(kept)) for role, block in blocks.items()},
            weights=None if self.weights is None else self.weights[kept] / self.weights[kept].mean(),
            clusters=clusters,
            effects=tuple(factor.rows(kept) for factor in self.effects),
            groups=None if self.groups is None else self.groups.iloc[kept],
            rows=kept if self.rows is None else self.rows[kept],
            dropped_rows=self.dropped_rows | {reason: len(positions)},
        )

    def context(self, random_state: RandomState, sort_key: Floats | None = None) -> Context:
        """What tuning rules need to know about the rows."""
        return Context(
            clusters=self.clusters,
            random_state=check_seed(random_state),
            n_input=self.n_input,
            rows=self.rows,
            index=self.input_index,
            sort_key=sort_key,
            outcome=self.outcome.values[:, 0] if len(self.outcome) else None,
        )

    def outcome_context(self, random_state: RandomState) -> Context:
        """The context whose random folds are dealt along the outcome, so that row order does not matter."""
        return self.context(random_state, self.outcome.values[:, 0])

    @cached_property
    def projection(self) -> Projection:
        """The weights, intercept, absorbed effects and kept controls."""
        projection = Projection(self.n, self.weights, self.effects, self.keep.values)
        report_redundant("keep", self.keep, np.setdiff1d(np.arange(len(self.keep)), projection.kept))
        return projection

    @cached_property
    def y(self) -> Floats:
        """The outcome, weighted and partialled out."""
        y = self.projection.partial(self.outcome.values)[:, 0]
        if not y.any():
            raise InputError(
                f"outcome={self.outcome.names[0]!r} does not vary{self.beyond}, so there is nothing to "
                "explain. Check that the right column was given."
            )
        return y

    @cached_property
    def d(self) -> Floats:
        """The treatments, weighted and partialled out."""
        return self.projection.partial(self.treatment.values)

    @property
    def beyond(self) -> str:
        """Words for what has been partialled out, to follow a verb such as 'does not vary'."""
        parts = [f"the {name} effects" for name in (factor.name for factor in self.effects)]
        parts += [f"keep= ({listing(self.keep.names, 4)})"] if len(self.keep) else []
        return f" beyond {' and '.join(parts)}" if parts else ""

    def partial(self, role: str, *, consume: bool = True) -> Design:
        """A role's design, weighted and partialled out. With `consume`, its raw design is given up."""
        block: Block = getattr(self, role)
        design = block.design.partial_out(self.projection, consume=consume and not _preserving.get())
        report_redundant(role, block, np.flatnonzero(design.sq_norms == 0), f"do not vary{self.beyond}")
        return design


def report_redundant(
    role: str, block: Block, positions: Ints, why: str = "are spanned by other columns"
) -> None:
    """Warn of columns that were left out. A factor's spare level is no news, unless all its levels go."""
    dropped = set(positions.tolist())
    for term in block.encoded:
        if term.categorical and not dropped.issuperset(term.columns):
            dropped.difference_update(term.columns)
    if dropped:
        names = listing(block.names[j] for j in sorted(dropped))
        warn(f"Dropped from {role}=, because they {why}: {names}.", DroppedColumnsWarning)


def read_sample(
    data: Any,
    *,
    penalised: Collection[str] = ("controls",),
    required: Collection[str] = ("outcome",),
    descriptive: Collection[str] = (),
    **roles: Variable,
) -> Sample:
    """Turn an estimator's arguments into a sample.

    `roles` may hold outcome, treatment, instruments, controls, keep, weights, cluster, absorb and
    groups. Factors keep all their levels in the `penalised` roles. The `descriptive` roles leave the
    fit as it is, so their columns stay among those that `.` stands for.
    """
    sources = read_sources(
        data, {role: value for role, value in roles.items() if not is_absent(value)}, descriptive
    )
    for role in required:
        if role not in sources:
            raise InputError(f"{role}= is required: give a column name, a formula or an array.")
    n_input, index = common_rows(sources)
    rows, dropped, weights = usable_rows(sources, n_input)
    n = n_input if rows is None else len(rows)
    blocks = {
        role: sources[role].block(rows, all_levels=role in penalised) if role in sources else Block.empty(n)
        for role in _BLOCK_ROLES
    }
    clusters, effects = (tuple(role_factors(sources, role, rows)) for role in ("cluster", "absorb"))
    check_clusters(clusters)
    groups = sources.get("groups")
    return Sample(
        n=n,
        **separate_roles(blocks, "outcome" in sources, required),
        weights=None if weights is None else weights.values[:, 0] / weights.values.mean(),
        weights_name=None if weights is None else weights.names[0],
        clusters=clusters,
        effects=effects,
        groups=groups.labels(rows) if isinstance(groups, FrameSource) and groups.terms else None,
        n_input=n_input,
        rows=rows,
        input_index=index,
        dropped_rows=dropped,
    )


def read_sources(
    data: Any, roles: dict[str, Variable], descriptive: Collection[str] = ()
) -> dict[str, Source]:
    """A source for each role, reading a formula with `.` last so that it can leave the others out."""
    frame = as_frame("data", data)
    read = partial(read_source, indexed=isinstance(data, pd.DataFrame))
    if lazy := any(map(is_dask, [data, *roles.values()])):
        from causalshrink.sample import distributed

        frame = data._meta if is_dask(data) else frame
        read = partial(distributed.read_lazily, data, read)
    if frame is not None and not isinstance(frame, pd.DataFrame):
        raise InputError(
            f"The first argument must be a data frame, not {type(data).__name__}. Pass arrays by keyword, "
            "as in outcome=y, controls=X."
        )
    dotted = [
        role
        for role, value in roles.items()
        if isinstance(value, str) and uses_dot(value) and not (frame is not None and has_column(frame, value))
    ]
    if len(dotted) > 1:
        raise InputError(f"Both {dotted[0]}= and {dotted[1]}= use '.'; name the columns of one of them.")
    sources = {role: read(role, value, frame, ()) for role, value in roles.items() if role not in dotted}
    for role in dotted:
        taken = {name for other in sources if other not in descriptive for name in sources[other].variables}
        free: list[Hashable] = [] if frame is None else [name for name in frame.columns if name not in taken]
        sources[role] = read(role, roles[role], frame, free)
    return distributed.survey_frames(sources) if lazy else sources
