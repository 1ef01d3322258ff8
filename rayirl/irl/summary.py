"""The end of a trial: all the evidence on a model, and its figures."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from rayirl.envs.episodes import Episode
from rayirl.envs.grids import grid_shape
from rayirl.envs.learnt_reward import Reward
from rayirl.envs.solvable import states_of
from rayirl.irl import figures
from rayirl.irl.metrics import IRLMetrics, with_success_return


class Review(NamedTuple):
    metrics: dict[str, float]
    figures: dict[str, Figure]
    reward: Reward | None
    """With its `success_return`."""


def review(
    evidence: IRLMetrics,
    network: Any,
    reward: Reward | None,
    episodes: Sequence[Episode],
    title: str,
) -> Review:
    metrics, drawn = evidence.of_policy(network, episodes), dict[str, Figure]()
    if not episodes:
        return Review(metrics, drawn, reward)
    played, shown = {"agent": episodes, "random": evidence.random}, evidence.demos.returns
    own = {} if shown is None else {"expert": shown}
    own |= {who: np.array([e.env_return for e in each]) for who, each in played.items()}
    panels = {"return under the env's reward": own}
    if reward:
        metrics |= evidence.of_reward(reward) | evidence.distances(reward, episodes)
        learnt = evidence.learnt_returns(reward, episodes)
        panels["discounted return under the learnt reward"] = learnt
        reward = with_success_return(reward, learnt)
        expert = evidence.expert[evidence.demonstrated.usable(reward.sees)]
        drawn["reward"] = _on_a_grid(evidence, reward, title) or figures.reward_by_feature(
            reward,
            {"expert": expert} | {who: evidence.transitions_of(e) for who, e in played.items()},
            title,
        )
    return Review(metrics, drawn | {"returns": figures.returns(panels, title)}, reward)


def _on_a_grid(evidence: IRLMetrics, reward: Reward, title: str) -> Figure | None:
    if not (evidence.env and (benchmark := evidence.benchmark)):
        return None
    with evidence.env.make() as env:
        shape = grid_shape(env)
    if shape is None:
        return None
    table, states = benchmark.table, len(benchmark.rows)
    arrivals = states_of(
        benchmark.rows, evidence.expert.next_obs[evidence.demonstrated.has_next_obs]
    )
    visits = np.bincount(arrivals[arrivals >= 0], minlength=states)
    ends = np.isin(np.arange(states), table.next_state[table.terminated & (table.probability > 0)])
    rewards = benchmark.state_rewards(reward).reshape(shape)
    return figures.reward_map(rewards, visits.reshape(shape), ends.reshape(shape), title)
