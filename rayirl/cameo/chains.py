"""Metropolis-Hastings chains on exp(return / T): the thesis's three algorithms, and `posterior`."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from rayirl.cameo import metropolis
from rayirl.cameo.archive import Archive
from rayirl.cameo.judge import Judge, Scored
from rayirl.io.storage import State


@dataclass
class Step:
    """What one step of C chains did."""

    accepted: np.ndarray
    thetas: np.ndarray
    """The proposals, with their `scores` and `keys`."""
    scores: np.ndarray
    keys: np.ndarray
    return_sum: float
    """Of an unbiased estimate for each proposal, which `scores` need not be."""


class Sampler(Protocol):
    """Holds nothing that matters between steps: `state` has it all, as arrays and JSON values."""

    def step(self, state: State, archive: Archive, rng: np.random.Generator) -> Step: ...


class Chains:
    """Algorithm 1: a random walk under the walled prior.

    A chain keeps the estimate with which its state was accepted. Estimating it afresh at each step,
    as printed, would sample another distribution.
    """

    def __init__(self, judge: Judge, count: int) -> None:
        self.judge, self.task, self.count = judge, judge.task, count

    def step(self, state: State, archive: Archive, rng: np.random.Generator) -> Step:
        first = "thetas" not in state
        if first:
            thetas, log_ratio = self.start(rng), np.full(self.count, np.inf)
        else:
            thetas, log_ratio = self.propose(state, rng)
        proposed = self.evaluate(thetas, rng)
        held = proposed if first else state
        gain = self.gain(proposed, held) / self.task.temperature
        accepted = metropolis.accept(log_ratio + gain, rng)
        for name, values in proposed.items():
            state[name] = np.where(
                accepted.reshape(-1, *[1] * (values.ndim - 1)), values, held[name]
            )
        state["steps"] = state.get("steps", 0) + 1

        step = Step(
            accepted, thetas, proposed["scores"], proposed["keys"], proposed["scores"].sum()
        )
        for index in np.flatnonzero(step.scores >= self.task.success_return):
            if step.scores[index] > archive.score_of(int(step.keys[index])):
                archive.put(int(step.keys[index]), thetas[index], step.scores[index])
        archive.visit(state["keys"])
        return step

    def start(self, rng: np.random.Generator) -> np.ndarray:
        return self.task.params.step_size * metropolis.normal(
            (self.count, self.task.architecture.size), rng
        )

    def propose(self, state: State, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """New weights, and the prior's and the proposal's part of the log acceptance ratio."""
        thetas = metropolis.random_walk(state["thetas"], self.task.params.step_size, rng)
        return thetas, metropolis.walled_log_prior(thetas) - metropolis.walled_log_prior(
            state["thetas"]
        )

    def evaluate(self, thetas: np.ndarray, rng: np.random.Generator) -> State:
        """All that a chain keeps of an accepted proposal."""
        return self.kept(thetas, self.judge.score(thetas, self.task.episodes, rng))

    def gain(self, proposed: State, held: State) -> np.ndarray:
        """How much better each proposal is, in reward units."""
        return proposed["scores"] - held["scores"]

    def kept(self, thetas: np.ndarray, scored: Scored) -> State:
        self.judge.identify(thetas, scored, scored.scores >= self.task.success_return)
        return {"thetas": thetas, "scores": scored.scores, "keys": scored.keys}


class Posterior(Chains):
    """Exact for N(0, I) times exp(return / T); with noisy returns, times its expectation."""

    def start(self, rng: np.random.Generator) -> np.ndarray:
        return metropolis.normal((self.count, self.task.architecture.size), rng)

    def propose(self, state: State, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return metropolis.crank_nicolson(
            state["thetas"], self.task.params.step_size, rng
        ), np.zeros(self.count)
