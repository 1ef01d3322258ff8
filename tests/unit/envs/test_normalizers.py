"""Gymnasium's Normalize wrappers, with their statistics held fixed."""

import numpy as np
import pytest
from env_plans import NORMALIZE_OBS, NORMALIZE_REWARD, best_return, env_spec, plan

from rayirl.agents.collector import Collector
from rayirl.core.catalogue import ALGORITHMS
from rayirl.nn.weights import weights_of


def test_normalize_wrappers_are_the_same_function_in_every_copy():
    made = env_spec("make_normalized", {"prize": 300, "offset": 1e9})
    used, fresh = made.make(), made.model_copy(update={"statistics": []}).make()
    signs = [used.reset(seed=seed)[0][0] for seed in range(20)]
    assert sorted(set(signs)) == pytest.approx([-1, 1], abs=0.1)
    assert [fresh.reset(seed=seed)[0][0] for seed in (19, 0)] == [signs[19], signs[0]]
    assert best_return(used) == 300  # Clipping at 10 standard deviations leaves it whole.
    shifted = made.with_config({"offset": 1e9 + 2}).make()
    assert shifted.reset(seed=0)[0][0] == pytest.approx(signs[0] + 4, abs=0.1)


def test_statistics_that_their_user_froze_are_kept():
    planned = plan("make_frozen")
    env = planned.trials[0].env.make()
    assert (env.reset(seed=0)[0][0], planned.notes) == (env.unwrapped.door - 5, [])


@pytest.mark.filterwarnings("error")
def test_normalized_episodes_resume_exactly():
    made = env_spec("CartPole-v1", {}, [NORMALIZE_OBS, NORMALIZE_REWARD])
    params = ALGORITHMS["dqn"].params.parse({"gamma": 0.9, "hidden": [4]})
    first, resumed = (Collector([made.make()], params, np.random.SeedSequence(0)) for _ in range(2))
    weights = weights_of(first.network)
    first.collect(50, weights, 1)
    resumed.restore(first.state())
    actual, expected = (each.collect(50, weights, 1) for each in (resumed, first))
    np.testing.assert_equal(actual.transitions.columns(), expected.transitions.columns())
    assert (actual.episodes, actual.max_abs_return) == (expected.episodes, expected.max_abs_return)
