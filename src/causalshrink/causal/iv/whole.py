"""A sample whose controls are all included, for estimators that shrink or select the instruments."""

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from causalshrink.design.projection import Projection
from causalshrink.errors import IdentificationError
from causalshrink.sample.sample import Sample, report_redundant
from causalshrink.sample.sources import Block


@dataclass(frozen=True, kw_only=True, eq=False)
class WholeControls(Sample):
    """The user's controls are `included`: partialled out with `keep`, which leaves no candidates."""

    included: Block

    @classmethod
    def of(cls, sample: Sample) -> WholeControls:
        """The same rows and roles, with the controls moved."""
        roles = {field.name: getattr(sample, field.name) for field in fields(Sample)}
        roles["controls"] = Block.empty(sample.n)
        return cls(**roles, included=sample.controls)

    @cached_property
    def projection(self) -> Projection:
        """The weights, intercept, absorbed effects and all the controls."""
        columns, split = np.hstack([self.keep.values, self.included.values]), len(self.keep)
        projection = Projection(self.n, self.weights, self.effects, columns)
        if len(self.included) and projection.rank >= self.n - len(self.treatment):
            raise IdentificationError(
                f"controls= has {len(self.included):,} columns for {self.n:,} rows, too many to include them "
                "all. Use lasso_iv with select='both', which chooses among them."
            )
        dropped = np.setdiff1d(np.arange(columns.shape[1]), projection.kept)
        report_redundant("keep", self.keep, dropped[dropped < split])
        report_redundant("controls", self.included, dropped[dropped >= split] - split)
        return projection

    @property
    def beyond(self) -> str:
        """Words for what has been partialled out."""
        if not len(self.included):
            return super().beyond
        return f"{super().beyond} and the controls" if super().beyond else " beyond the controls"
