"""Compiled rollouts against Gymnasium's, and the choice between them."""

import gymnasium
import numpy as np
import pytest
from cameo_searches import evaluator_of, random_thetas
from numba import njit

from rayirl.cameo.rollouts import classic, simd
from rayirl.cameo.rollouts.real import RealRollouts
from rayirl.errors import EnvError

CLASSIC = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "Pendulum-v1"]
ROW_COL = [{"rayirl.envs.grids:RowCol": {}}]


@pytest.mark.parametrize("name", CLASSIC)
def test_a_compiled_step_against_gymnasium_all_over_its_states(name):
    env, rng = gymnasium.make(name).unwrapped, np.random.default_rng(0)
    low, high = {
        "CartPole-v1": ([-2.5, -3, -0.22, -3], [2.5, 3, 0.22, 3]),
        "Acrobot-v1": ([-3.14, -3.14, -8, -12], [3.14, 3.14, 8, 12]),
        "MountainCar-v0": ([-1.2, -0.07], [0.6, 0.07]),
        "Pendulum-v1": ([-40, -8], [40, 8]),
    }[name]
    env.action_space.seed(0)
    states = rng.uniform(low, high, (500, len(low))).astype(np.float32)
    actions, expected = [env.action_space.sample() for _ in states], []
    for state, action in zip(states, actions, strict=True):
        env.reset()
        env.state = state.astype(float)
        expected.append(np.hstack(env.step(action)[:3]))
    ours = np.zeros((len(expected[0]), 500), np.float32)
    step = simd._compile(classic.STEPS[type(env)].step)
    step(states.T.copy(), np.float32(actions).reshape(1, -1), ours[:-2], ours[-2], ours[-1], 500)
    np.testing.assert_allclose(ours.T, expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("name", "wrappers", "kind"),
    [
        *[(name, (), "step") for name in [*CLASSIC, "sample_envs:Slider"]],
        ("FrozenLake-v1", (), "table"),
        ("CliffWalking-v1", ROW_COL, "table"),
        ("Taxi-v3", (), "table"),
    ],
)
def test_compiled_episodes_against_real_ones(name, wrappers, kind):
    evaluator, rng = evaluator_of(name, wrappers=wrappers, max_steps=25), np.random.default_rng(0)
    assert evaluator.rollouts.name == f"compiled {kind}"
    real = RealRollouts(evaluator.task.architecture, evaluator.task.env, 25, gamma=1)
    thetas = random_thetas(evaluator, 5)
    ((_, ours),), ((_, true),) = (
        evaluator.play(thetas, 100, rng, True, each) for each in (None, real)
    )
    for field in ("returns", "lengths", "sums"):
        a, b = getattr(ours, field), getattr(true, field)
        noise = 5 * np.sqrt((a.var(1) + b.var(1)) / 100)
        assert (np.abs(a.mean(1) - b.mean(1)) <= noise + 1e-3).all()

    width = evaluator.task.architecture.encoding.width
    for outcomes in (ours, true):
        for policy in range(5):
            trace = outcomes.traces[policy, -1, : outcomes.lengths[policy, -1]]
            acted = evaluator.task.architecture.act(
                thetas, np.full(len(trace), policy), trace[:, :width].copy()
            )
            np.testing.assert_allclose(trace[:, width:], acted, atol=1e-4)
            np.testing.assert_allclose(
                trace[:, :width].sum(0), outcomes.sums[policy, -1, :width], atol=1e-3
            )


@pytest.mark.parametrize(
    ("name", "config", "wrappers"),
    [
        ("CartPole-v1", {"sutton_barto_reward": True}, ()),
        ("MountainCar-v0", {"goal_velocity": 0.01}, ()),
        ("Pendulum-v1", {"g": 9.999}, ()),
        ("CartPole-v1", {}, [{"gymnasium.wrappers:ClipReward": {"max_reward": 2}}]),
        ("FrozenLake-v1", {}, [{"gymnasium.wrappers:ClipReward": {"max_reward": 0.5}}]),
        ("Taxi-v3", {"fickle_passenger": True}, ()),
    ],
)
def test_a_changed_env_is_played_in_gymnasium(name, config, wrappers):
    assert evaluator_of(name, config, wrappers).rollouts.name == "Gymnasium"


def test_the_shortest_time_limit_holds():
    evaluator = evaluator_of(
        "MountainCar-v0", wrappers=[{"gymnasium.wrappers:TimeLimit": {"max_episode_steps": 900}}]
    )
    assert (evaluator.rollouts.name, evaluator.task.max_steps) == ("compiled step", 200)


def test_a_wrong_compiled_step_is_an_error():
    with pytest.raises(EnvError, match="compiled_step gave obs"):
        evaluator_of("sample_envs:Slider", {"speed": 0.2})


def test_an_env_that_truncates_itself_is_not_compiled():
    assert evaluator_of("sample_envs:TiredSlider").rollouts.name == RealRollouts.name


def test_a_decorated_step_that_writes_terminated_only_when_true(monkeypatch):
    @njit
    def sparing(state, action, obs, reward, terminated, n):
        for i in range(n):
            state[0, i] += 0.1 * action[0, i]
            obs[0, i], reward[i] = state[0, i], -abs(state[0, i])
            if abs(state[0, i]) > 2:
                terminated[i] = 1

    def scores():
        evaluator = evaluator_of("sample_envs:Slider", max_steps=30)
        return evaluator.evaluate(random_thetas(evaluator, 99), 2, np.random.default_rng(0)).scores

    expected = scores()
    monkeypatch.setattr("sample_envs.slide", sparing)
    assert scores() == pytest.approx(expected)


@pytest.mark.parametrize("env", ["CartPole-v1", "FrozenLake-v1", "Blackjack-v1"])
def test_every_kind_of_rollout_has_common_random_numbers(env):
    evaluator = evaluator_of(env)
    twins = random_thetas(evaluator, 1).repeat(2, 0)
    for common in (True, False):
        ((_, played),) = evaluator.play(twins, 70, np.random.default_rng(0), False, common=common)
        assert np.allclose(*played.sums, atol=1e-4) == common
        assert played.sums[0].std(0).any()
