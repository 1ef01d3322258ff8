"""CAMEO counts a behaviour once, whatever noise its descriptors have. No Ray."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from test_cameo_rollouts import judge_of, random_thetas
from test_cameo_search import policy_set, searched, task_of

from rayirl.cameo.distinct import distinct
from rayirl.cameo.selection import select

UNSEEDED = {}


class Doors(gymnasium.Env):
    """Choose one of three doors and stay behind it. Doors 0 and 1 pay 1 and 0.8 a step.

    An observation is the door (-1 before the choice) and a random number. With `seeded` false that
    number ignores the seed of `reset`, so that no two policies see the same ones.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Discrete(3)

    def __init__(self, seeded=True, redrawn=True, reward_noise=0.0):
        self.seeded, self.redrawn, self.reward_noise = seeded, redrawn, reward_noise

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.rng = self.np_random if self.seeded else UNSEEDED["rng"]
        self.door, self.steps, self.noise = -1, 0, self.rng.normal()
        return np.float32([self.door, 0]), {}

    def step(self, action):
        self.door = action if self.door < 0 else self.door
        self.steps += 1
        if self.redrawn:
            self.noise = self.rng.normal()
        reward = (1, 0.8, -1)[self.door] + self.reward_noise * self.rng.normal()
        return np.float32([self.door, self.noise]), reward, self.steps == 3, False, {}


class LateCoin(gymnasium.Env):
    """Twelve steps to the right end on one of two cells at random. Any other step ends at once."""

    observation_space = spaces.Discrete(14)
    action_space = spaces.Discrete(2)

    def __init__(self, seeded=True):
        self.seeded = seeded

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place += action
        if self.place == 12:
            self.place += int((self.np_random if self.seeded else UNSEEDED["rng"]).integers(2))
        return self.place, float(action), self.place >= 12 or not action, False, {}


def door(observations, actions):
    return observations[-1, 0]


def last_noise(observations, actions):
    return observations[-1, 1]


def own_noise(observations, actions):
    return UNSEEDED["rng"].normal()


@pytest.fixture(autouse=True)
def repeatable():
    UNSEEDED["rng"] = np.random.default_rng(0)


def doors(config, **params):
    return task_of(f"{__name__}:Doors", config, success_return=2, max_steps=3, chains=32, **params)


def of_functions(*names):
    return {"descriptors": [f"{__name__}:{name}" for name in names]}


def test_the_paired_test_by_hand():
    """Two policies, five episodes: t must exceed 5.598, Student's quantile at 1 - 0.01 / 4."""
    shared, spread = np.array([40, -7, 3, 90, 0]), np.array([-1, -1, 0, 1, 1])  # Of std 1.

    def kept(gap, cells=(0, 1)):
        values = np.stack([shared, shared + gap + spread])[..., None]
        return distinct(np.array(cells)[:, None], values).tolist()

    assert (kept(5.5 / 5**0.5), kept(5.7 / 5**0.5), kept(99, cells=(1, 1))) == ([0], [0, 1], [0])


def test_a_real_difference_within_a_cell_does_not_vouch_for_a_noisy_one():
    values = np.array([[[0, 1], [0, -1], [0, 1]], [[0.1, -1], [0.1, 1], [0.1, -1]]])
    assert distinct(np.floor(values.mean(1)), values).tolist() == [0]


def test_noise_seldom_adds_a_copy():
    copies = np.random.default_rng(0).normal(size=(200, 50, 20, 2))
    counts = [len(distinct(np.floor(32 * values.mean(1)), values)) for values in copies]
    assert np.mean(np.array(counts) > 1) <= 0.03


@pytest.mark.parametrize("env", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_every_kind_of_rollout_has_common_random_numbers(env):
    judge = judge_of(env)
    twins = random_thetas(judge, 1).repeat(2, 0)
    for common in (True, False):
        ((_, played),) = judge.play(twins, 70, np.random.default_rng(0), False, common=common)
        assert np.allclose(*played.sums, atol=1e-4) == common
        assert played.sums[0].std(0).any()


@pytest.mark.parametrize("method", ["archive", "posterior"])
@pytest.mark.parametrize("redrawn", [False, True], ids=["random start", "random steps"])
@pytest.mark.parametrize("params", [{}, of_functions("door", "last_noise")], ids=["default", "own"])
def test_the_search_and_the_set_count_two_doors(method, redrawn, params):
    search = searched(doors({"redrawn": redrawn}, method=method, **params), 2, crews=2)
    assert search.last["search/behaviours"] == 2
    assert [policy.act([-1, 0]) for policy in policy_set(search)] == [0, 1]


@pytest.mark.parametrize(("seeded", "noise"), [(False, "last_noise"), (True, "own_noise")])
def test_noise_that_no_seed_controls_adds_no_policy(seeded, noise):
    search = searched(doors({"seeded": seeded}, **of_functions("door", noise)), 2, crews=2)
    selection = select(search, search.task.env, 20, 3)
    assert search.last["search/behaviours"] > 20
    assert [policy.act([-1, 0]) for policy in selection.policies] == [0, 1]
    assert selection.unresolved > 10


def test_a_search_does_not_score_on_its_reference_episodes():
    """If it did, and they were unlucky, nothing would ever succeed."""
    task = doors({"reward_noise": 3})
    first, second = (searched(task, 1, seed=seed).archive for seed in (0, 1))
    assert not {*first.scores[: len(first)]} & {*second.scores[: len(second)]}


@pytest.mark.parametrize("seeded", [True, False])
def test_chance_that_the_survey_missed_adds_no_path(seeded):
    task = task_of(f"{__name__}:LateCoin", {"seeded": seeded}, success_return=12, max_steps=12)
    search = searched(task.model_copy(update={"deterministic": True}), 3)
    assert search.last["search/behaviours"] == 2
    selection = select(search, task.env, 20, 12)
    assert (len(selection.policies), selection.rescored[0].varied) == (1, True)


@pytest.mark.parametrize(("max_steps", "behaviours"), [(2, 1), (3, 2)])
def test_a_key_ignores_states_beyond_the_time_limit(max_steps, behaviours):
    judge = judge_of("FrozenLake-v1", hidden=(), max_steps=max_steps)
    thetas = np.tile(np.float32([0, 0, 0, 1]), (2, 16, 1))  # Up, which slips along the top row.
    thetas[1, 2] = [1, 0, 0, 0]  # State 2 is first met at the third step.
    keys = judge.score(thetas.reshape(2, -1), 1, np.random.default_rng(0)).keys
    assert len(set(keys)) == behaviours
