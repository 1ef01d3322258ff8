"""The prior and the convergence diagnostics."""

import numpy as np
import pytest
from scipy.signal import lfilter

from rayirl.cameo import diagnostics, metropolis


def test_the_box_prior_by_hand():
    assert metropolis.box_log_prior(np.array([[0.5, -1, 2, -3]])).item() == -(9 + 64) / 4


def test_diagnostics_against_an_autoregression():
    draws = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(4000, 8)), axis=0)
    assert diagnostics.effective_sample_size(draws) == pytest.approx(
        draws.size * 0.2 / 1.8, rel=0.15
    )
    assert diagnostics.r_hat(draws) < 1.01 < 1.2 < diagnostics.r_hat(draws + np.arange(8))
