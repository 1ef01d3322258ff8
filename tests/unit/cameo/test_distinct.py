"""The paired test that tells behaviours apart from sampling noise."""

import numpy as np

from rayirl.cameo.distinct import distinct


def test_the_paired_test_by_hand():
    """Two policies, five episodes: t must exceed 5.598, Student's quantile at 1 - 0.01 / 4."""
    shared, spread = np.array([40, -7, 3, 90, 0]), np.array([-1, -1, 0, 1, 1])  # Of std 1.

    def kept(gap, cells=(0, 1)):
        values = np.stack([shared, shared + gap + spread])[..., None]
        return distinct(np.array(cells)[:, None], values).tolist()

    assert (kept(5.5 / 5**0.5), kept(5.7 / 5**0.5), kept(99, cells=(1, 1))) == ([0], [0, 1], [0])


def test_a_real_difference_within_a_cell_and_a_noisy_one_across_cells_do_not_add_up():
    values = np.array([[[0, 1], [0, -1], [0, 1]], [[0.1, -1], [0.1, 1], [0.1, -1]]])
    assert distinct(np.floor(values.mean(1)), values).tolist() == [0]


def test_noise_seldom_adds_a_duplicate():
    copies = np.random.default_rng(0).normal(size=(200, 50, 20, 2))
    counts = [len(distinct(np.floor(32 * values.mean(1)), values)) for values in copies]
    assert np.mean(np.array(counts) > 1) <= 0.03
