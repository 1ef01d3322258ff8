"""The `irl/` metrics of a policy and a learnt reward, as far as the env and the demos allow."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from rayirl.agents.network import Network
from rayirl.agents.q_network import QNetwork
from rayirl.data.demos.demonstrations import Demonstrations
from rayirl.data.demos.fitting import encode, spaces_of
from rayirl.data.demos.trajectories import from_episodes
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Episode, Evaluator, episode_seeds
from rayirl.envs.learnt_reward import Reward
from rayirl.envs.masks import sample_action
from rayirl.envs.solvable import find_mdp
from rayirl.envs.spec import EnvSpec
from rayirl.envs.transitions import Transitions
from rayirl.irl import holdout
from rayirl.irl.benchmark import TabularBenchmark
from rayirl.irl.cloning import MIN_STD, PolicyNetwork
from rayirl.irl.demo_params import DemoParams
from rayirl.irl.distances import Coverage, state_distance
from rayirl.irl.expert import ExpertTransitions

RANDOM_EPISODES, MAX_STEPS = 30, 4_000
SUCCESS_TOLERANCE = 0.1
"""How far below the expert's return still succeeds, as a fraction of its lead over random play."""


class IRLMetrics:
    """`env` is the training env. `overrides` of its config give the dynamics to transfer to."""

    def __init__(
        self,
        demos: Demonstrations,
        params: DemoParams,
        env: EnvSpec | None,
        overrides: dict[str, Any],
        max_steps: int | None,
        logged_spaces: tuple[Encoding, Actions] | None = None,
    ) -> None:
        self.demos, self.gamma, self.env, self.max_steps = demos, params.gamma, env, max_steps
        self.benchmark: TabularBenchmark | None = None
        self.transfer_benchmark: TabularBenchmark | None = None
        if env is None:
            self.encoding, self.actions = logged_spaces or spaces_of(demos)
        else:
            with env.make() as made:
                self.encoding = Encoding.of(made.observation_space)
                self.actions = Actions.of(made.action_space)
            self.benchmark = _benchmark(env, self.gamma)
            if env.with_config(overrides) != env:
                self.transfer_benchmark = _benchmark(env.with_config(overrides), self.gamma)
            elif self.benchmark:
                self.transfer_benchmark = self.benchmark.with_noisy_actions()
        solved = (self.benchmark.table, self.benchmark.state_obs) if self.benchmark else None
        self.is_masked = bool(env and env.action_mask)
        spaces = self.encoding, self.actions
        self.demonstrated = ExpertTransitions.of(demos, *spaces, solved, self.is_masked)
        self.expert = self.demonstrated.steps
        held = holdout.held_out(demos.episode, params.holdout)
        self.trained_on, self.held_out = self.expert[~held], self.expert[held]
        self.other_tasks: list[IRLMetrics] = []
        """Those of any other tasks whose demonstrations trained the same reward."""

    def reward_steps(self, reward: Reward) -> Transitions:
        """Return the demonstrated steps of all tasks that have the reward's inputs."""
        tasks = self, *self.other_tasks
        return Transitions.join([x.expert[x.demonstrated.usable(reward.inputs)] for x in tasks])

    def of_policy(
        self, network: Network | PolicyNetwork, episodes: Sequence[Episode]
    ) -> dict[str, float]:
        """Return the metrics of a policy, given traced `episodes` that it played."""
        has_actions = self.demos.has_actions
        metrics = {"irl/log_likelihood": self._log_likelihood(network)} if has_actions else {}
        if not episodes:
            return metrics
        metrics["irl/state_distance"] = self._state_distance(self.transitions_of(episodes))
        if self.benchmark:
            policy = network.greedy(self.benchmark.state_obs, self.benchmark.table.mask)
            metrics["irl/normalised_return"] = self.benchmark.score(policy)
            if has_actions:
                metrics["irl/agreement"] = self.benchmark.agreement(policy, self.expert)
        elif self.demos.returns is not None:
            agent = np.mean([each.env_return for each in episodes])
            random = np.mean([each.env_return for each in self.random_episodes])
            if span := self.demos.returns.mean() - random:
                metrics["irl/normalised_return"] = float((agent - random) / span)
        return metrics

    def of_reward(self, reward: Reward) -> dict[str, float]:
        metrics = {}
        benchmarks = {"replanned": self.benchmark, "transferred": self.transfer_benchmark}
        for name, benchmark in benchmarks.items():
            if benchmark:
                metrics[f"irl/{name}_return"] = benchmark.replanned(benchmark.relabelled(reward))
        return metrics | ({"irl/rank": self.benchmark.rank(reward)} if self.benchmark else {})

    def distances(self, reward: Reward, episodes: Sequence[Episode]) -> dict[str, float]:
        """Return the EPIC and STARC distances to the env's reward, unless that is always 0."""
        if benchmark := self.benchmark:
            has_reward = benchmark.table.reward.any()
            return benchmark.distances(benchmark.relabelled(reward)) if has_reward else {}
        halves = [self.transitions_of(each) for each in (self.random_episodes, episodes)]
        steps = Transitions.join([each[_subsample(len(each), MAX_STEPS // 2)] for each in halves])
        if (true := steps.reward) is None or not true.any():
            return {}
        coverage = Coverage.of_steps(steps, self.encoding, self.gamma)
        learnt = reward.rewards(steps)
        return {"irl/epic": coverage.epic(true, learnt), "irl/starc": coverage.starc(true, learnt)}

    def learnt_returns(self, reward: Reward, episodes: Sequence[Episode]) -> dict[str, np.ndarray]:
        """Return the discounted returns under `reward` of the expert, the agent and random play."""
        played = {"agent": episodes, "random": self.random_episodes}
        groups = {"expert": (self.expert, self.demos.lengths)} | {
            name: (self.transitions_of(each), np.array([len(e.rewards) for e in each]))
            for name, each in played.items()
        }
        returns = {}
        for name, (steps, lengths) in groups.items():
            firsts = lengths.cumsum() - lengths
            age = np.arange(len(steps)) - firsts.repeat(lengths)
            usable = self.demonstrated.usable(reward.inputs) if name == "expert" else True
            rewards = reward.rewards(steps) * usable
            returns[name] = np.add.reduceat(rewards * self.gamma**age, firsts)
        return returns

    @cached_property
    def random_episodes(self) -> list[Episode]:
        assert self.env
        evaluator = Evaluator(self.env, 1, self.max_steps)
        space = evaluator.envs[0].action_space
        space.seed(0)
        seeds = episode_seeds(0, "random", RANDOM_EPISODES)

        def act(observations: Sequence[Any], masks: Sequence[Any] = (None,)) -> list[Any]:
            return [sample_action(space, masks[0])]

        episodes = evaluator.play(act, seeds, traced=True)
        evaluator.close()
        return episodes

    def transitions_of(self, episodes: Sequence[Episode]) -> Transitions:
        """Return the transitions of traced episodes, with their rewards."""
        demos = from_episodes("the env", episodes, self.encoding)
        rewards = np.concatenate([episode.rewards for episode in episodes])
        return replace(encode(demos, self.encoding, self.actions), reward=rewards)

    def notes(self) -> list[str]:
        """Return the notes on the demonstrations, and on what could not be tested."""
        if len(self.held_out) or not self.demos.has_actions:
            return list(self.demos.notes)
        untested = "No steps were held out, so irl/log_likelihood is that of those trained on."
        return [*self.demos.notes, untested]

    def notes_on_masks(self, reads_policy: bool) -> list[str]:
        """Return a note if the values of illegal actions, which are untrained, were used."""
        if not (self.is_masked and self.demos.has_actions) or self.expert.mask is not None:
            return []
        used = "irl/log_likelihood" + (
            " and the reward's loss count" if reads_policy else " counts"
        )
        return [
            f"The masks of the demonstrated steps are unknown, so {used} illegal actions as "
            "possible there. Put the mask in the observation, as `action_mask`."
        ]

    def _state_distance(self, played: Transitions) -> float:
        """Compare where steps led, or where they began if some next observations are missing."""
        has_next_obs = self.demonstrated.has_next_obs.all()
        expert, agent = (x.next_obs if has_next_obs else x.obs for x in (self.expert, played))
        return state_distance(expert, agent, self.encoding, np.random.default_rng(0))

    def _log_likelihood(self, network: Network | PolicyNetwork) -> float:
        fit, test = (
            steps[_subsample(len(steps), MAX_STEPS)]
            for steps in (self.trained_on, self.held_out if len(self.held_out) else self.trained_on)
        )
        if isinstance(network, PolicyNetwork) and not self.actions.count:
            with torch.no_grad():
                return float(network.log_prob(*map(torch.tensor, (test.obs, test.action))).mean())
        if not isinstance(network, QNetwork | PolicyNetwork):
            fit_errors, errors = (x.action - network.greedy(x.obs) for x in (fit, test))
            return holdout.gaussian_log_likelihood(fit_errors, errors, MIN_STD * fit.action.std(0))
        fit_values, test_values = (
            np.where(True if steps.mask is None else steps.mask, network.values(steps.obs), -np.inf)
            for steps in (fit, test)
        )
        beta = holdout.inverse_temperature(fit_values, fit.action)
        return holdout.log_likelihood(test_values, test.action, beta)


def with_success_return(reward: Reward, returns: dict[str, np.ndarray]) -> Reward:
    """Return `reward` with a success threshold just below the expert's and the agent's return.

    The agent's counts too, since a reward overrates the episodes that it was trained on.
    """
    reached = min(returns["expert"].mean(), returns["agent"].mean())
    tolerance = SUCCESS_TOLERANCE * abs(reached - returns["random"].mean())
    return replace(reward, success_return=float(reached - tolerance))


def _subsample(count: int, max_count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(count)[:max_count]


def _benchmark(env_spec: EnvSpec, gamma: float) -> TabularBenchmark | None:
    with env_spec.make() as env:
        found = find_mdp(env)
    return TabularBenchmark(*found, gamma) if found else None
