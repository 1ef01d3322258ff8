"""DAgger (Ross et al., 2011): clone the expert's actions in the states that the clone visits."""

import math
import time
from collections import deque

import numpy as np
import torch

from rayirl.core.expert import Expert
from rayirl.core.training import Budget, Metrics
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Episode, Evaluator, episode_seeds
from rayirl.envs.spec import EnvSpec
from rayirl.io.storage import State
from rayirl.irl.cloning import Cloning
from rayirl.irl.dagger_params import DAggerParams
from rayirl.irl.model import PolicyModel

RECENT_QUERIES = 200
"""The disagreement with the expert is averaged over so many of the newest queries."""
MAX_DISAGREEMENT = 0.25
DISAGREES = (
    "The policy still disagrees with the expert in the states that it visits (train/disagreement). "
    "Raise params.max_queries or the stop. If that does not help, the expert may be random, or use "
    "more than the observation."
)


class DAgger:
    """Each round is one episode of the clone, whose states the expert labels, and then updates.

    The expert never acts, so that every query is spent on a state that the clone reaches.
    """

    def __init__(
        self, env_spec: EnvSpec, expert: str, params: DAggerParams, seed: int, max_steps: int | None
    ) -> None:
        self.env_spec, self.params, self.seed = env_spec, params, seed
        self.player = Evaluator(env_spec, 1, max_steps)
        self.max_steps, env = self.player.max_steps, self.player.envs[0]
        self.encoding = Encoding.of(env.observation_space)
        self.actions = Actions.of(env.action_space)
        self.expert = Expert.of(expert, env_spec, self.actions)
        self.cloning = Cloning(None, self.encoding, self.actions, params, seed)
        self.env_steps = self.updates = 0
        self.errors: deque[float] = deque(maxlen=RECENT_QUERIES)
        self.loss = math.nan

    @property
    def queries(self) -> int:
        return len(self.cloning.obs)

    def model(self) -> PolicyModel:
        return PolicyModel(self.params, self.cloning.network, self.env_spec.with_own_reward(), None)

    def run_round(self, budget: Budget) -> None:
        """Play, label and update. Only the end of the budget cuts an episode short."""
        (seed,) = episode_seeds(self.seed, f"train from {self.env_steps}", 1)
        self.player.max_steps = int(min(self.max_steps, budget.env_steps - self.env_steps))
        (episode,) = self.player.play(self.model().act_batch, [seed], traced=True)
        self.env_steps += len(episode.rewards)
        self._label(episode, np.random.default_rng(seed), budget.deadline)
        lr, losses = self.params.learning_rate(self.env_steps), []
        due = min(self.env_steps / self.params.steps_per_update, budget.updates)
        while self.updates < due:
            losses.append(self.cloning.update(lr))
            self.updates += 1
        if not all(map(math.isfinite, losses)):
            raise FloatingPointError(
                f"the loss is not finite after {self.updates:,} updates. Lower lr."
            )
        self.loss = float(np.mean(losses or [self.loss]))

    def _label(self, episode: Episode, rng: np.random.Generator, deadline: float) -> None:
        """Ask the expert about as many of the episode's states as are due, chosen at random."""
        trace, labels, own = episode.trace or [], [], []
        due = self.params.queries_due(self.env_steps) - self.queries
        steps = rng.permutation(len(trace))[: max(due, 0)]
        for step in steps:
            labels.append(self.expert.label(trace[step][0], episode.masks[step]))
            own.append(trace[step][1])
            if time.monotonic() > deadline:
                break
        if labels:
            obs = self.encoding.encode([trace[step][0] for step in steps[: len(labels)]])
            self.cloning.add(obs, action := np.array(labels))
            self.errors.extend(self._errors(self.actions.read(own), action).tolist())

    def _errors(self, own: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return [B]: whether actions differ, or the squared error over the labels' variance."""
        if self.actions.count:
            return (own != labels).astype(float)
        variance = self.cloning.action.var(0, correction=0).numpy()
        is_varied = variance > 0
        return (np.square(own - labels) * is_varied).sum(1) / max(variance.sum(), 1e-12)

    def metrics(self) -> Metrics:
        return {
            "updates": self.updates,
            "train/loss": self.loss,
            "train/queries": self.queries,
            "train/disagreement": float(np.mean(self.errors or [math.nan])),
        }

    def notes(self) -> list[str]:
        return [DISAGREES] if self.metrics()["train/disagreement"] > MAX_DISAGREEMENT else []

    def state(self) -> State:
        labels = {"obs": self.cloning.obs.numpy(), "action": self.cloning.action.numpy()}
        counts = {"env_steps": self.env_steps, "updates": self.updates}
        statistics = {"errors": list(self.errors), "loss": self.loss}
        return self.cloning.state() | labels | counts | statistics

    def restore(self, state: State) -> None:
        self.cloning.restore(state)
        self.cloning.obs, self.cloning.action = map(torch.tensor, (state["obs"], state["action"]))
        self.env_steps, self.updates = state["env_steps"], state["updates"]
        self.errors, self.loss = deque(state["errors"], RECENT_QUERIES), state["loss"]
