import numpy as np
import pytest

from rayirl.envs.terrain import GOAL, Terrain
from rayirl.envs.transitions import Transitions
from rayirl.irl.estimated_mdp import estimate_mdp


def steps_of(rows):
    obs, action, next_obs, terminated = np.array(rows).T
    return Transitions(obs[:, None] / 2, action, next_obs[:, None] / 2, terminated > 0)


def test_the_table_holds_the_observed_frequencies():
    table, observations = estimate_mdp(
        steps_of([(0, 0, 1, 0)] * 6 + [(0, 0, 2, 1)] * 2 + [(0, 1, 0, 0), (1, 1, 2, 1)]), 2
    )
    assert observations.tolist() == [[0], [0.5], [1]]
    assert table.probability[0].tolist() == [[0.75, 0.25], [1, 0]]
    assert table.next_state[0, 0].tolist() == [1, 2]
    assert table.terminated[0, 0].tolist() == [False, True]
    assert table.legal.tolist() == [[True, True], [False, True], [True, True]]
    assert table.next_state[2, :, 0].tolist() == [2, 2]


def test_observations_that_do_not_recur_give_no_table():
    assert estimate_mdp(steps_of([(n, 0, n + 1, 0) for n in range(99)]), 2) is None


@pytest.mark.parametrize("layout", range(3))
def test_on_even_terrain_the_expert_takes_a_shortest_path(layout):
    env = Terrain([2, 2], layout)
    obs, total, done = env.reset(seed=layout)[0], 0, False
    distance = sum(divmod(GOAL, 9)) - sum(divmod(obs["cell"], 9))
    while not done:
        obs, reward, done, _, _ = env.step(env.expert(obs))
        total += reward
    assert total == -2 * distance
