import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from sample_envs import Riddle

from rayirl.envs.checks import check_api
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator, episode_metrics, episode_seeds
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import TabularMDP
from rayirl.errors import EnvError, InputError

OURS = [name for name in gymnasium.registry if name.startswith("rayirl/")]


def solve(env_id, gamma, **config):
    table = TabularMDP.of(gymnasium.make(env_id, **config))
    policy = table.q_values(gamma).argmax(1)
    return table, policy, table.return_distributions(gamma, policy)


@pytest.mark.parametrize("name", OURS)
def test_our_envs_keep_gymnasiums_contract_and_their_tables(name):
    check_env(gymnasium.make(name).unwrapped, skip_render_check=True)
    if isinstance(gymnasium.make(name).observation_space, spaces.Discrete):
        assert np.allclose(TabularMDP.of(gymnasium.make(name)).probability.sum(-1), 1)


def test_the_toys_exact_distributions():
    _, _, z = solve("rayirl/Modes-v0", 0.9, reward_scale=-100)
    assert np.allclose(z[0][2], [[-900, -500, -100], [1 / 3] * 3])
    assert np.allclose(z[0][3], [[-500, -100], [0.2, 0.8]])
    _, _, z = solve("rayirl/TwoSteps-v0", 0.9)
    assert [each.values.tolist() for each in z[0]] == [[1.9], [5.5]]


def test_shaped_lake_rewards_by_hand():
    table, policy, _ = solve("rayirl/ShapedLake-v0", 0, is_slippery=False, one_step=True)
    assert table.q_values(0.9)[4].tolist() == [1 / 4, 1 / 2, 0, 1 / 4]
    assert len(table.reachable()) == 7
    assert policy[7] == 2


def test_lake_against_its_known_value_and_against_play():
    table, policy, z = solve("FrozenLake-v1", 0.99)
    assert table.start_value(0.99, policy) == pytest.approx(0.5420, abs=1e-4)
    assert sorted(table.reachable()) == [0, 1, 2, 3, 4, 6, 8, 9, 10, 13, 14]
    means = [[each.values @ each.masses for each in row] for row in z]
    assert np.allclose(means, table.q_values(0.99), atol=1e-5)

    evaluator = Evaluator(EnvSpec(id="FrozenLake-v1", config={"max_episode_steps": 2000}), 8)
    played = np.sort(
        [e.discounted_return(0.99) for e in evaluator.play(lambda obs: policy[obs], range(2000))]
    )
    exact = z[0][policy[0]].quantiles((np.arange(2000) + 0.5) / 2000)
    assert np.abs(played - exact).mean() < 0.015


def test_cliff_has_one_return_from_the_start():
    _, _, z = solve("CliffWalking-v1", 0.9)
    assert z[36][0].values.tolist() == pytest.approx([-(1 - 0.9**13) / 0.1])


def test_only_returns_that_settle_are_solved():
    lake, toy = (
        TabularMDP.of(gymnasium.make(f"rayirl/{name}-v0")) for name in ("ShapedLake", "TwoSteps")
    )
    assert (lake.settles(0.999), lake.settles(1), toy.settles(1)) == (True, False, True)


@pytest.mark.parametrize("method", ["reset", "step"])
def test_the_old_gym_api_is_named(method):
    env = Riddle()
    setattr(env, method, lambda *action, **seed: (0, 0.0, False, {}))
    with pytest.raises(EnvError, match=f"{method} must return"):
        check_api(env)


def test_a_table_that_the_env_does_not_follow_is_no_truth():
    assert (
        TabularMDP.of(gymnasium.wrappers.TransformReward(gymnasium.make("FrozenLake-v1"), abs))
        is None
    )
    env = gymnasium.make("FrozenLake-v1")
    step = env.unwrapped.step
    env.unwrapped.step = lambda action: step((action + 2) % 4)
    assert TabularMDP.of(env) is None
    assert TabularMDP.of(gymnasium.make("CartPole-v1")) is None


def test_encoding_by_hand():
    encoding = Encoding.of(Riddle.observation_space)
    obs = {"cue": -1, "noise": ([[1, 2], [3, 4]], [0, 1], [1, 2])}
    assert encoding.encode([obs]).tolist() == [[1, 2, 3, 4, 0, 1, 0, 1, 2]]
    assert encoding.categories == (3, 2, 3)
    assert Encoding.parse(encoding.model_dump(mode="json")).model_dump() == encoding.model_dump()


@pytest.mark.parametrize(
    ("space", "obs", "message"),
    [
        (spaces.Discrete(3, start=1), 0, "is 0, outside its space of 1 to 3"),
        (spaces.Discrete(3), 0.5, "outside"),
        (spaces.Box(0, 1, (2,)), [0, 1, 2], r"shape \(3,\), not \(2,\)"),
        (spaces.Box(0, 1, (3, 2)), np.zeros((2, 3)), r"shape \(2, 3\), not \(3, 2\)"),
        (spaces.Box(0, 1, (2,)), [0, np.nan], "NaN"),
        (spaces.Dict(a=spaces.Discrete(2)), {"b": 1}, r"observation\['a'\] is missing"),
        (spaces.Text(4), "word", "Text space"),
        (spaces.Discrete(10**7), 0, "the limit is"),
    ],
)
def test_encoding_refuses(space, obs, message):
    with pytest.raises(InputError, match=message):
        Encoding.of(space).encode([obs])


def test_an_env_without_a_time_limit_is_cut():
    episodes = Evaluator(EnvSpec(id="sample_envs:Counter"), 2).play(
        lambda obs: [5] * len(obs), range(3)
    )
    assert episode_metrics(episodes)["eval/return_mean"] == 1000
    assert episode_metrics(episodes)["eval/cut_share"] == 1
    assert [(each.first_obs[0], each.last_obs[0]) for each in episodes] == [(0, 1000)] * 3


def test_each_purpose_has_its_own_episodes():
    assert not set(episode_seeds(0, "final", 100)) & set(episode_seeds(0, "play-off", 100))
