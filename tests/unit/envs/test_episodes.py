"""Playing whole episodes, and their seeds."""

from rayirl.envs.episodes import Evaluator, episode_metrics, episode_seeds
from rayirl.envs.spec import EnvSpec


def test_an_env_without_a_time_limit_is_cut():
    episodes = Evaluator(EnvSpec(id="sample_envs:Counter"), 2).play(
        lambda obs: [5] * len(obs), range(3)
    )
    assert episode_metrics(episodes)["eval/return_mean"] == 1000
    assert episode_metrics(episodes)["eval/cut_share"] == 1
    assert [(each.first_obs[0], each.last_obs[0]) for each in episodes] == [(0, 1000)] * 3


def test_each_purpose_has_its_own_episodes():
    assert not set(episode_seeds(0, "final", 100)) & set(episode_seeds(0, "play-off", 100))
