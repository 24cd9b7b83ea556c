"""Lasso IV with every prediction made out of fold."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from causalshrink.arrays import Floats, Ints
from causalshrink.causal.crossfit import CrossFitting, LassoPredictor, Predict
from causalshrink.causal.identification import check_identified, check_not_spanned
from causalshrink.causal.iv.stages import Stages, check_enough, sup_score_test
from causalshrink.causal.learners import learner_predictor
from causalshrink.design.base import Design
from causalshrink.design.dense import DenseDesign
from causalshrink.design.span import Span
from causalshrink.inference.inversion import RobustTest
from causalshrink.sample.sample import Sample, preserving_raw
from causalshrink.sample.sources import Block
from causalshrink.solvers.family import MAX_GRAM_COLUMNS
from causalshrink.solvers.regression import Columns
from causalshrink.tuning.folds import Split
from causalshrink.tuning.rule import Context, Rule


@dataclass(frozen=True, eq=False)
class SplitFit:
    """One random split: [y, D] and the instruments net of the controls, and the stages, if they exist."""

    sample: Sample
    responses: Floats
    instruments: Design
    stages: Stages | None

    def robust_test(self, vcov: str | None) -> RobustTest:
        """A test on the instruments themselves; those predicted from them share errors across folds."""
        if self.stages is not None and self.stages.instruments is self.instruments:
            return self.stages.robust_test(vcov)
        no_controls = Span(DenseDesign(np.empty((self.sample.n, 0))), self.responses)
        return sup_score_test(self.sample, self.instruments, no_controls, vcov)


@dataclass(eq=False)
class CrossFitted:
    """Remove the controls from [y, D, Z], then predict what is left of D from what is left of Z.

    `chosen` holds, for each role that a lasso chose from, the columns that any fold selected.
    """

    sample: Sample
    rule: Rule
    context: Context
    post: bool
    learner: Any
    choose_instruments: bool
    chosen: dict[str, Ints] = field(default_factory=dict)

    def run(self, crossing: CrossFitting) -> list[SplitFit]:
        """Fit on each random split."""
        sample, count = self.sample, 1 + len(self.sample.treatment)
        check_identified(sample, sample.d)
        responses = np.column_stack([sample.y, sample.d])
        instruments = sample.partial("instruments", consume=False)
        if not len(sample.controls):
            check_enough(sample, int(np.count_nonzero(instruments.sq_norms)))
            return [
                self._fit(sample.instruments, responses, instruments, each)
                for each in crossing.splits(sample.n, self.context)
            ]
        columns = Columns(sample.partial("controls", consume=False), sample.projection.root)
        check_not_spanned(sample, columns)
        stacked = np.hstack([responses, instruments.to_dense()])
        live = np.flatnonzero(
            np.append(np.ones(count, dtype=bool), ~self._spanned(columns, stacked[:, count:]))
        )
        check_enough(sample, len(live) - count)
        predict, fits = self._predictor("controls", sample.controls, columns), []
        for splits, left in zip(
            crossing.splits(sample.n, self.context),
            crossing.residuals(sample, stacked[:, live], predict, self.context),
            strict=True,
        ):
            net = np.zeros(instruments.shape)
            net[:, live[count:] - count] = left[:, count:]
            block = Block(sample.instruments.names, DenseDesign(net / sample.projection.root[:, None]))
            fits.append(self._fit(block, left[:, :count], DenseDesign(net), splits))
        return fits

    def _spanned(self, columns: Columns, instruments: Floats) -> Any:
        """Instruments that the controls span, whose out-of-fold residuals would only be prediction error."""
        left = instruments
        if columns.p < min(columns.n // 2, MAX_GRAM_COLUMNS):
            left = Span(columns.design, instruments).residuals
        return np.linalg.norm(left, axis=0) <= 1e-7 * np.linalg.norm(instruments, axis=0)

    def _predictor(self, role: str, block: Block, columns: Columns) -> Predict:
        if self.learner is not None:
            sample = self.sample if role == "controls" else replace(self.sample, controls=block)
            with preserving_raw():
                return learner_predictor(sample, self.learner, self.context)
        lasso = LassoPredictor(columns, self.rule, self.context, self.post)

        def predict(responses: Floats, train: Ints, test: Ints) -> Floats:
            predictions = lasso(responses, train, test)
            self.chosen[role] = np.union1d(self.chosen.get(role, np.arange(0)), np.flatnonzero(lasso.chosen))
            return predictions

        return predict

    def _fit(self, block: Block, responses: Floats, instruments: Design, splits: list[Split]) -> SplitFit:
        sample = self.sample
        check_identified(sample, responses[:, 1:])
        if not self.choose_instruments:
            stages = Stages.fit(sample, None, instruments, block.names, responses)
            stages.check()
            return SplitFit(sample, responses, instruments, stages)
        predict = self._predictor("instruments", block, Columns(instruments, sample.projection.root))
        predictions = self._predict_treatments(predict, responses[:, 1:], splits)
        names = [f"predicted {name}" for name in sample.treatment.names]
        stages = Stages.fit(sample, None, DenseDesign(predictions), names, responses)
        return SplitFit(sample, responses, instruments, stages if stages.count == len(names) else None)

    def _predict_treatments(self, predict: Predict, d: Floats, splits: list[Split]) -> Floats:
        """Centred in each fold: a training mean is minus the fold's own, and so is no instrument."""
        predictions, root = np.empty_like(d), self.sample.projection.root
        for train, test in splits:
            fold, own = predict(d, train, test), root[test]
            predictions[test] = fold - np.outer(own, own @ fold / (own @ own))
        predictions[:, np.linalg.norm(predictions, axis=0) <= 1e-9 * np.linalg.norm(d, axis=0)] = 0
        return self.sample.projection.residualize(predictions)
