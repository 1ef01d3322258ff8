"""The metrics of a learnt reward and its policy."""

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from imitation import metrics_of
from loops import LAKE, POLE, demonstrate, irl_loop

from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Episode
from rayirl.envs.tabular import TabularMDP
from rayirl.irl import holdout
from rayirl.irl.distances import Coverage, state_distance
from rayirl.irl.summary import length_notes

SLIPPERY = TabularMDP.of(gymnasium.make("FrozenLake-v1"))


@given(st.integers(0, 1000), st.floats(0.1, 100))
def test_distances_ignore_scale_and_shaping(seed, scale):
    coverage, used = Coverage.of_table(SLIPPERY, 0.9), SLIPPERY.reachable_entries()
    reward, potential = np.random.default_rng(seed).normal(size=(2, 16))
    first = reward[SLIPPERY.next_state]
    later = 0.9 * potential[SLIPPERY.next_state] * ~SLIPPERY.terminated
    shaped = scale * first + later - potential[:, None, None]
    for distance in (coverage.epic, coverage.starc):
        assert distance(first[used], shaped[used]) == pytest.approx(0, abs=1e-5)
        assert distance(first[used], -shaped[used]) == pytest.approx(1, abs=1e-5)


def test_the_state_distance_runs_from_0_to_1():
    encoding, rng = Encoding.of(gymnasium.spaces.Discrete(3)), np.random.default_rng(0)
    mixed, apart = np.float32([[0], [1]]), np.float32([[2]])
    assert state_distance(mixed, mixed, encoding, rng) == pytest.approx(0)
    assert state_distance(mixed[:1], apart, encoding, rng) == pytest.approx(1)
    assert state_distance(mixed, apart, encoding, rng) == pytest.approx(0.75)


def test_exact_metrics():
    metrics = metrics_of(LAKE, irl_loop(LAKE).params)
    benchmark = metrics.benchmark
    assert benchmark.score(np.full((16, 4), 0.25)) == pytest.approx(0)
    assert benchmark.random + benchmark.span == pytest.approx(0.9**5)
    assert benchmark.replanned(benchmark.table) == pytest.approx(1)
    assert benchmark.agreement(np.ones(16, int), metrics.expert) == 0.5  # Three of six go down.


def test_held_out_steps_and_their_likelihood():
    episode = np.repeat(np.arange(20), 5)
    held = holdout.held_out(episode, 0.1)
    assert (held.sum(), len(set(episode[held]))) == (10, 2)
    assert not holdout.held_out(np.zeros(500, int), 0.5)[-1]
    values, actions = np.tile([1.0, 0.0], (400, 1)), np.tile([0, 0, 0, 1], 100)
    found = holdout.log_likelihood(values, actions, holdout.inverse_temperature(values, actions))
    assert found == pytest.approx(0.75 * np.log(0.75) + 0.25 * np.log(0.25), abs=0.005)


@pytest.mark.parametrize(
    ("lengths", "fault"),
    [([9, 10, 11], None), ([9, 9, 200], None), ([30, 35], "survival"), ([3, 4], "ending early")],
)
def test_a_note_names_episodes_of_the_wrong_length(lengths, fault):
    played = [Episode(None, None, [1.0] * length, terminated=True) for length in lengths]
    notes = length_notes(demonstrate(POLE), played)
    assert [f"favours {fault}." in note for note in notes] == ([True] if fault else [])
