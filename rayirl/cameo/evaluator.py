"""Evaluation of a batch of policies: from their weights to their scores and cell ids."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rayirl.cameo.behaviours import choose_descriptor
from rayirl.cameo.rollouts.choice import fastest_rollouts
from rayirl.cameo.rollouts.outcomes import Outcomes, Rollouts
from rayirl.cameo.task import Task
from rayirl.envs.checks import checked_reward

MAX_VALUES_AT_ONCE = 2**24
REFERENCE_SEED = 0


class Evaluation(NamedTuple):
    """For each of P policies: its mean return, its cell id and the env steps spent on it."""

    scores: np.ndarray
    cell_ids: np.ndarray
    env_steps: np.ndarray


class PolicyEvaluator:
    """Plays policies on the fastest rollouts that match the env, and counts the env steps."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.rollouts = fastest_rollouts(task)
        self.descriptor = choose_descriptor(task, self.rollouts)
        self.env_steps = 0

    def use_reference_cells(self, thetas: np.ndarray, into: Evaluation, mask: np.ndarray) -> None:
        """Where cell ids are noisy, replace the masked ones by those of the reference episodes.

        These have the same seeds throughout a search, so policies that act alike get the same cell.
        They never score a policy, since the search would overfit them.
        """
        if mask.any() and not (self.task.deterministic or self.descriptor.exact):
            rng = np.random.default_rng(REFERENCE_SEED)
            reference = self.evaluate(thetas[mask], self.task.episodes, rng, common=True)
            into.cell_ids[mask] = reference.cell_ids
            into.env_steps[mask] += reference.env_steps

    def evaluate(
        self, thetas: np.ndarray, episodes: int, rng: np.random.Generator, common: bool = False
    ) -> Evaluation:
        """Play `episodes` episodes of each policy, and summarise them."""
        batches = self.play(thetas, episodes, rng, self.descriptor.needs_traces, common=common)
        parts = [self.summarise(*batch) for batch in batches]
        return Evaluation(*map(np.concatenate, zip(*parts, strict=True)))

    def summarise(self, thetas: np.ndarray, outcomes: Outcomes) -> Evaluation:
        cell_ids = self.descriptor.cell_ids(thetas, outcomes)
        return Evaluation(outcomes.returns.mean(1), cell_ids, outcomes.lengths.sum(1))

    def play(
        self,
        thetas: np.ndarray,
        episodes: int,
        rng: np.random.Generator,
        traced: bool = False,
        rollouts: Rollouts | None = None,
        common: bool = False,
    ) -> Iterator[tuple[np.ndarray, Outcomes]]:
        """Yield the policies in batches that fit in memory, each with its outcomes.

        With `traced`, the outcomes hold every step. With `common`, all policies play the same
        seeds (common random numbers).
        """
        seeds = (2**31 * rng.random((1 if common else len(thetas), episodes))).astype(np.int64)
        seeds = np.broadcast_to(seeds, (len(thetas), episodes))
        rollouts = rollouts or self.rollouts
        steps = rollouts.max_steps if traced else 0
        architecture = self.task.architecture
        width, actions = architecture.encoding.width, architecture.actions.columns
        size = max(1, MAX_VALUES_AT_ONCE // (episodes * (steps + 2) * (width + actions)))
        for start in range(0, len(thetas), size):
            batch = np.array(thetas[start : start + size], np.float32)
            outcomes = Outcomes.empty(len(batch), episodes, width, actions, steps)
            rollouts.play(batch, seeds[start : start + size].flatten(), outcomes)
            checked_reward(outcomes.returns.sum())
            self.env_steps += int(outcomes.lengths.sum())
            yield batch, outcomes
