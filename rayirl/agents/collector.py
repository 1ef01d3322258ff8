"""Collecting transitions from several copies of an env."""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from rayirl.agents.base_params import OffPolicyParams
from rayirl.envs.actions import Actions
from rayirl.envs.checks import encode_checked
from rayirl.envs.encoding import Encoding
from rayirl.envs.masks import MASK, stacked
from rayirl.envs.stepping import step_envs
from rayirl.envs.transitions import Transitions
from rayirl.envs.wrapping import is_masked
from rayirl.io.storage import Arrays, State
from rayirl.nn.devices import seeded
from rayirl.nn.weights import load_weights

LARGE_NETWORK = 500_000
"""The number of parameters from which a network acts on a GPU."""
Outcome = tuple[float, bool, bool, int, float, tuple[float, int] | None]
"""A step's reward, `terminated` and `truncated`, and its episode's seed, running return and, if
this step ended it, return and length. A plain tuple costs least."""


class Rollout(NamedTuple):
    transitions: Transitions[np.ndarray]
    episodes: list[tuple[float, int]]
    """The return and the length of each episode that ended."""
    max_abs_return: float
    """The largest absolute `running_return` at any step."""
    transitions_per_step: int = 1
    """In a sample of a dataset, a whole minibatch counts as one step of the schedules."""

    @classmethod
    def join(cls, parts: Sequence["Rollout"]) -> "Rollout":
        transitions, episodes, max_abs_returns, _ = zip(*parts, strict=True)
        ended = [episode for each in episodes for episode in each]
        return cls(Transitions.join(transitions), ended, max(max_abs_returns))


@dataclass
class OngoingEpisode:
    """An unfinished episode. Replaying its seed and actions restores the env, with no pickle."""

    seed: int
    actions: list[Any] = field(default_factory=list)
    total: float = 0.0
    """The return so far under the env's own rewards, even where learnt ones replace them."""
    running_return: float = 0.0
    """G <- gamma * G + r, as in VecNormalize: a running estimate of the scale of returns."""


class Collector:
    """Steps envs with the behaviour policy.

    It resets each env itself, so a step that hits a time limit keeps its true next observation.
    """

    def __init__(
        self,
        envs: Sequence[gymnasium.Env[Any, Any]],
        params: OffPolicyParams,
        seed: np.random.SeedSequence,
    ) -> None:
        self.envs, self.gamma = envs, params.gamma
        self.encoding = Encoding.of(envs[0].observation_space)
        self.actions = Actions.of(envs[0].action_space)
        params = params.agent_params(self.actions)
        self.policy = params.behaviour_policy(self.actions, len(envs))
        with seeded(0):  # A copy of the learner's network, whose weights come with each request.
            self.network = params.build_network(self.encoding, self.actions)
        self.rng = np.random.default_rng(seed)
        self.obs = np.zeros((len(envs), self.encoding.width), np.float32)
        self.is_masked = is_masked(envs[0])
        self.masks = np.ones((len(envs), self.actions.count or 0), bool)
        self.episodes: list[OngoingEpisode] = []

    def act_on(self, device: str) -> None:
        """Act on `device` if the network is large. A small one costs less than the transfers."""
        if sum(each.numel() for each in self.network.parameters()) >= LARGE_NETWORK:
            self.network.to(device)

    def collect(self, steps: int, weights: Arrays, epsilon: float) -> Rollout:
        """Load the learner's weights, and take `steps` env steps in total, not per env."""
        load_weights(self.network, weights)
        if not self.episodes:
            self.episodes = [self._reset(index) for index in range(len(self.envs))]
        act, passes = self.policy.acting(self.network, epsilon, self.rng), []
        outcomes: list[Outcome] = []
        for collected in range(0, steps, len(self.envs)):
            obs = self.obs[: steps - collected].copy()  # The last pass may step only some envs.
            mask = self.masks[: len(obs)].copy() if self.is_masked else None
            action = act(obs, mask)
            passes.append((obs, action, mask, *self._step(action, outcomes)))
        return _rollout(passes, outcomes)

    def _step(
        self, action: np.ndarray, outcomes: list[Outcome]
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Step the first len(action) envs, and return their next observations and any masks.

        It adds each step to `outcomes`, and resets the envs whose episode has ended.
        """
        steps = step_envs(self.envs[: len(action)], self.actions.for_env(action))
        next_obs = encode_checked(self.encoding, [step.obs for step in steps])
        self.obs[: len(steps)], next_mask = next_obs, None
        if self.is_masked:
            self.masks[: len(steps)] = next_mask = stacked([step.mask for step in steps])
        self.policy.observe(steps)
        for index, (step, chosen) in enumerate(zip(steps, action.tolist(), strict=True)):
            episode, ended = self.episodes[index], None
            episode.actions.append(chosen)
            episode.total += step.env_reward
            episode.running_return = self.gamma * episode.running_return + step.reward
            if step.terminated or step.truncated:
                ended = episode.total, len(episode.actions)
                self.episodes[index] = self._reset(index)
            flags = step.terminated, step.truncated
            outcomes.append((step.reward, *flags, episode.seed, episode.running_return, ended))
        return next_obs, next_mask

    def _reset(self, index: int) -> OngoingEpisode:
        seed = int(self.rng.integers(2**31))
        self._observe(index, *self.envs[index].reset(seed=seed))
        return OngoingEpisode(seed)

    def _observe(self, index: int, obs: Any, info: dict[str, Any]) -> None:
        self.obs[index] = encode_checked(self.encoding, [obs])
        if self.is_masked:
            self.masks[index] = info[MASK]

    def abandon_episodes(self) -> None:
        """Reset all envs at the next `collect`, since something else has stepped them."""
        self.episodes = []

    def state(self) -> State:
        episodes = [asdict(each) | {"actions": self._array(each.actions)} for each in self.episodes]
        state = {"rng": self.rng.bit_generator.state, "rows": self.obs.copy(), "episodes": episodes}
        return state | self.policy.state()

    def restore(self, state: State) -> None:
        self.rng.bit_generator.state = state["rng"]
        self.episodes = []
        if len(state["episodes"]) != len(self.envs):
            return
        self.obs = state["rows"].copy()
        self.policy.restore(state)
        for index, saved in enumerate(state["episodes"]):
            episode = OngoingEpisode(**saved | {"actions": saved["actions"].tolist()})
            if not self._replay_episode(index, episode):
                warnings.warn(
                    "The env did not repeat an episode from its seed and actions, so training "
                    "continues from a new episode. Draw its randomness from self.np_random.",
                    stacklevel=2,
                )
                episode = self._reset(index)
            self.episodes.append(episode)

    def _array(self, actions: list[Any]) -> np.ndarray:
        return np.array(actions, int if self.actions.count else np.float32)

    def _replay_episode(self, index: int, episode: OngoingEpisode) -> bool:
        """Repeat an episode's actions, and return whether they led to the stored observation."""
        env, stored = self.envs[index], self.obs[index].copy()
        obs, info = env.reset(seed=episode.seed)
        taken = self._array(episode.actions)
        for chosen, action in zip(taken, self.actions.for_env(taken), strict=True):
            if self.is_masked and not info[MASK][chosen]:
                return False
            obs, _, terminated, truncated, info = env.step(action)
            if terminated or truncated:
                return False
        self._observe(index, obs, info)
        return np.array_equal(self.obs[index], stored)


def _rollout(passes: Sequence[tuple[Any, ...]], outcomes: Sequence[Outcome]) -> Rollout:
    """Join the arrays of each pass over the envs, and the outcomes of each step."""
    columns = zip(("obs", "action", "mask", "next_obs", "next_mask"), *passes, strict=True)
    arrays = {name: np.concatenate(parts) for name, *parts in columns if parts[0] is not None}
    reward, terminated, truncated, seed, running_return, ended = zip(*outcomes, strict=True)
    transitions = Transitions(
        **arrays,
        terminated=np.array(terminated, bool),
        reward=np.array(reward, np.float32),
        truncated=np.array(truncated, bool),
        episode=np.array(seed),
    )
    max_abs_return = np.float32(max(map(abs, running_return)))
    return Rollout(transitions, list(filter(None, ended)), float(max_abs_return))
