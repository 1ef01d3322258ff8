"""From weights to scores and behaviours."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rayirl.cameo.behaviours import behaviours_of
from rayirl.cameo.rollouts.choice import fastest_rollouts
from rayirl.cameo.rollouts.outcomes import Outcomes, Rollouts
from rayirl.cameo.task import Task
from rayirl.envs.checks import checked_reward

MAX_VALUES_AT_ONCE = 2**24
REFERENCE_SEED = 0


class Scored(NamedTuple):
    scores: np.ndarray
    """[P], mean returns."""
    keys: np.ndarray
    costs: np.ndarray
    """[P], env steps."""


class Judge:
    def __init__(self, task: Task) -> None:
        self.task = task
        self.rollouts = fastest_rollouts(
            task.env, task.architecture, task.max_steps, task.params.gamma
        )
        self.behaviours = behaviours_of(task, self.rollouts)
        self.noisy_keys = not (task.deterministic or self.behaviours.exact)
        self.env_steps = 0

    def identify(self, thetas: np.ndarray, scored: Scored, which: np.ndarray) -> None:
        """Replace the keys of the policies in the mask `which` by those of the reference episodes.

        These have the same seeds throughout a search, so policies that act alike get one key. They
        never score a policy, since the search would overfit them.
        """
        if self.noisy_keys and which.any():
            rng = np.random.default_rng(REFERENCE_SEED)
            reference = self.score(thetas[which], self.task.episodes, rng, common=True)
            scored.keys[which] = reference.keys
            scored.costs[which] += reference.costs

    def score(
        self, thetas: np.ndarray, episodes: int, rng: np.random.Generator, common: bool = False
    ) -> Scored:
        batches = self.play(thetas, episodes, rng, self.behaviours.needs_traces, common=common)
        return Scored(
            *map(np.concatenate, zip(*(self.scored(*batch) for batch in batches), strict=True))
        )

    def scored(self, thetas: np.ndarray, outcomes: Outcomes) -> Scored:
        keys = self.behaviours.keys(thetas, outcomes)
        return Scored(outcomes.returns.mean(1), keys, outcomes.lengths.sum(1))

    def play(
        self,
        thetas: np.ndarray,
        episodes: int,
        rng: np.random.Generator,
        traced: bool,
        rollouts: Rollouts | None = None,
        common: bool = False,
    ) -> Iterator[tuple[np.ndarray, Outcomes]]:
        """Yield the policies in batches that are small enough to hold, each with its outcomes.

        With `common`, all policies play the same seeds: common random numbers.
        """
        drawn = (2**31 * rng.random((1 if common else len(thetas), episodes))).astype(np.int64)
        seeds = np.broadcast_to(drawn, (len(thetas), episodes))
        rollouts = rollouts or self.rollouts
        architecture, steps = self.task.architecture, rollouts.max_steps * traced
        width, actions = architecture.encoding.width, architecture.actions.columns
        batch = max(1, MAX_VALUES_AT_ONCE // (episodes * (steps + 2) * (width + actions)))
        for start in range(0, len(thetas), batch):
            some = np.array(thetas[start : start + batch], np.float32)
            outcomes = Outcomes.empty(len(some), episodes, width, actions, steps)
            rollouts.play(some, seeds[start : start + batch].flatten(), outcomes)
            checked_reward(outcomes.returns.sum())
            self.env_steps += int(outcomes.lengths.sum())
            yield some, outcomes
