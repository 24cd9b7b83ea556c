"""Large effects are removed as least squares on their dummies would remove them, by either iteration."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from causalshrink.design import effects
from causalshrink.design.factor import Factor


@pytest.mark.parametrize("steps", [300, 1], ids=["conjugate gradients", "within"])
@pytest.mark.parametrize("third", [False, True])
def test_iteration_equals_least_squares_on_dummies(steps, third, monkeypatch):
    monkeypatch.setattr(effects, "MAX_DIRECT_LEVELS", 0)
    monkeypatch.setattr(effects, "MAX_STEPS", steps)
    rng, n = np.random.default_rng(0), 900
    worker = rng.integers(0, 150, n)
    # Few moves, only to the next firm: some firms are weakly linked and others not at all.
    firm = worker // 5 + (rng.random(n) < 0.05)
    codes = [worker, firm, rng.integers(0, 4, n)][: 2 + third]
    factors, root = [Factor.from_codes("f", each) for each in codes], np.exp(rng.standard_normal(n))
    noise = rng.standard_normal((n, 3)) * [1e-12, 1, 1e12]
    columns = np.column_stack([noise, np.sin(worker), np.sin(worker) + firm, np.zeros(n)]) * root[:, None]
    dummies = np.hstack([factor.dummies(root).toarray() for factor in factors])
    expected = columns - dummies @ np.linalg.lstsq(dummies, columns, rcond=1e-10)[0]

    absorbed = effects.Effects(factors, root)
    norms = np.maximum(np.linalg.norm(columns, axis=0), 1e-300)
    assert_allclose(absorbed.residualize(columns) / norms, expected / norms, rtol=0, atol=1e-9)
    assert absorbed._well_connected == (steps > 1)
