"""The metrics, figures and notes of the final evaluation of a policy and its learnt reward."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from rayirl.agents.network import Network
from rayirl.data.demos.demonstrations import Demonstrations
from rayirl.envs.episodes import Episode
from rayirl.envs.grids import grid_shape
from rayirl.envs.learnt_reward import Reward
from rayirl.envs.reward_sample import RewardSample
from rayirl.envs.solvable import states_of
from rayirl.envs.transitions import Transitions
from rayirl.irl import figures
from rayirl.irl.cloning import PolicyNetwork
from rayirl.irl.metrics import IRLMetrics, with_success_return
from rayirl.report.explanation import Explanation
from rayirl.report.explanation_figure import explanation_figure

MAX_LENGTH_RATIO, MIN_STANDARD_ERRORS = 1.5, 3


class Summary(NamedTuple):
    metrics: dict[str, float]
    figures: dict[str, Figure]
    reward: Reward | None
    """The reward that was given, now with its `success_return` and `sample`."""


def summarise(
    irl_metrics: IRLMetrics,
    network: Network | PolicyNetwork,
    reward: Reward | None,
    episodes: Sequence[Episode],
    title: str,
) -> Summary:
    metrics, plots = irl_metrics.of_policy(network, episodes), dict[str, Figure]()
    if not episodes:
        return Summary(metrics, plots, reward)
    played = {"agent": episodes, "random": irl_metrics.random_episodes}
    expert_returns = irl_metrics.demos.returns
    env_returns = {} if expert_returns is None else {"expert": expert_returns}
    env_returns |= {who: np.array([e.env_return for e in each]) for who, each in played.items()}
    panels = {"return under the env's reward": env_returns}
    if reward:
        metrics |= irl_metrics.of_reward(reward) | irl_metrics.distances(reward, episodes)
        learnt = irl_metrics.learnt_returns(reward, episodes)
        panels["discounted return under the learnt reward"] = learnt
        reward = with_success_return(reward, learnt)
        others = irl_metrics.transitions_of([*episodes, *irl_metrics.random_episodes])
        reward, plots = explained(irl_metrics, reward, others, title)
        if grid := _grid_figure(irl_metrics, reward, title):
            plots |= {"explanation": plots["reward"], "reward": grid}
    return Summary(metrics, plots | {"returns": figures.returns(panels, title)}, reward)


def explained(
    irl_metrics: IRLMetrics, reward: Reward, others: Transitions, title: str
) -> tuple[Reward, dict[str, Figure]]:
    """Return `reward` with a sample of demonstrated and `others` steps, and its figure on them."""
    names = irl_metrics.demos.feature_names
    sample = RewardSample.of(irl_metrics.reward_steps(reward), others, names)
    if not sample:
        return reward, {}
    reward = replace(reward, sample=sample)
    return reward, {"reward": explanation_figure(Explanation([reward]), title)}


def length_notes(demos: Demonstrations, episodes: Sequence[Episode]) -> list[str]:
    """Return a note if the mean episode lengths differ by half, and beyond sampling noise.

    Only a termination shows when an episode was meant to end, so the shorter side needs them.
    """
    if not episodes:
        return []
    demonstrated, played = demos.lengths, np.array([len(episode.rewards) for episode in episodes])
    noise = np.sqrt(demonstrated.var() / len(demonstrated) + played.var() / len(played))
    if abs(played.mean() - demonstrated.mean()) <= MIN_STANDARD_ERRORS * noise:
        return []
    if (
        played.mean() > MAX_LENGTH_RATIO * demonstrated.mean()
        and demos.terminated[demos.last_steps].mean() > 0.5
    ):
        fault = "survival"
    elif demonstrated.mean() > MAX_LENGTH_RATIO * played.mean() and any(
        each.terminated for each in episodes
    ):
        fault = "ending early"
    else:
        return []
    return [
        f"The agent's episodes last {played.mean():.1f} steps, and the demonstrations' "
        f"{demonstrated.mean():.1f}: it is undertrained, or the learnt reward favours {fault}. "
        "Raise the stop, and compare with dist_irl and bc."
    ]


def _grid_figure(irl_metrics: IRLMetrics, reward: Reward, title: str) -> Figure | None:
    if not (irl_metrics.env and (benchmark := irl_metrics.benchmark)):
        return None
    with irl_metrics.env.make() as env:
        shape = grid_shape(env)
    if shape is None:
        return None
    table, states = benchmark.table, len(benchmark.state_obs)
    next_obs = irl_metrics.expert.next_obs[irl_metrics.demonstrated.has_next_obs]
    arrivals = states_of(benchmark.state_obs, next_obs)
    visits = np.bincount(arrivals[arrivals >= 0], minlength=states)
    ends = np.isin(np.arange(states), table.next_state[table.terminated & (table.probability > 0)])
    rewards = benchmark.state_rewards(reward).reshape(shape)
    return figures.reward_map(rewards, visits.reshape(shape), ends.reshape(shape), title)
