"""Metropolis-Hastings chains on exp(return / T): `method: metropolis` and `method: posterior`."""

from typing import NamedTuple

import numpy as np

from rayirl.cameo.archive import Archive
from rayirl.cameo.evaluator import Evaluation, PolicyEvaluator
from rayirl.cameo.metropolis import accept, box_log_prior, crank_nicolson, normal, random_walk
from rayirl.io.storage import State


class Step(NamedTuple):
    """The proposals of one step of C chains, and which of them were accepted."""

    accepted: np.ndarray
    thetas: np.ndarray
    scores: np.ndarray
    cell_ids: np.ndarray
    return_sum: float
    """The sum of unbiased estimates of the proposals' returns. `scores` may be biased, or NaN."""


class Sampler:
    """Advances `count` chains. All that it needs between steps is in the `state` it is given."""

    def __init__(self, evaluator: PolicyEvaluator, count: int) -> None:
        self.evaluator, self.task, self.count = evaluator, evaluator.task, count

    def step(self, state: State, archive: Archive, rng: np.random.Generator) -> Step:
        """Make one proposal for each chain, and update `state` and `archive` in place."""
        raise NotImplementedError

    def first_proposals(self, from_prior: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return `from_prior` [C, D], or in a warm start as many of the initial policies."""
        if not (initial := self.task.initial_thetas):
            return from_prior
        return np.resize(rng.permutation(np.array(initial, np.float32)), from_prior.shape)


class MetropolisChains(Sampler):
    """Algorithm 1 of the thesis: a Gaussian random walk under `box_log_prior`.

    A chain keeps the return estimate with which its state was accepted (pseudo-marginal MCMC).
    Estimating it again at each step, as published, would sample another distribution.
    """

    def step(self, state: State, archive: Archive, rng: np.random.Generator) -> Step:
        first = "thetas" not in state
        if first:
            thetas = self.first_proposals(self.initial_thetas(rng), rng)
            log_ratio = np.full(self.count, np.inf)
        else:
            thetas, log_ratio = self.propose(state, rng)
        proposed = self.evaluate(thetas, rng)
        current = proposed if first else state
        log_ratio = log_ratio + self.improvement(proposed, current) / self.task.temperature
        accepted = accept(log_ratio, rng)
        for name, values in proposed.items():
            mask = accepted.reshape(-1, *[1] * (values.ndim - 1))
            state[name] = np.where(mask, values, current[name])
        state["steps"] = state.get("steps", 0) + 1

        scores, cell_ids = proposed["scores"], proposed["keys"]
        for index in np.flatnonzero(scores >= self.task.success_return):
            if scores[index] > archive.score_of(int(cell_ids[index])):
                archive.put(int(cell_ids[index]), thetas[index], scores[index])
        archive.visit(state["keys"])
        return Step(accepted, thetas, scores, cell_ids, scores.sum())

    def initial_thetas(self, rng: np.random.Generator) -> np.ndarray:
        return self.task.params.step_size * normal((self.count, self.task.architecture.size), rng)

    def propose(self, state: State, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return new weights, and the prior and proposal terms of the log acceptance ratio."""
        thetas = random_walk(state["thetas"], self.task.params.step_size, rng)
        return thetas, box_log_prior(thetas) - box_log_prior(state["thetas"])

    def evaluate(self, thetas: np.ndarray, rng: np.random.Generator) -> State:
        """Play the proposals, and return the state that each chain takes if it accepts."""
        return self.chain_state(thetas, self.evaluator.evaluate(thetas, self.task.episodes, rng))

    def improvement(self, proposed: State, current: State) -> np.ndarray:
        """Return how much better each proposal is than its chain's state, in units of reward."""
        return proposed["scores"] - current["scores"]

    def chain_state(self, thetas: np.ndarray, evaluation: Evaluation) -> State:
        """Return evaluated proposals as chain states, whose "keys" are their cell ids."""
        succeeds = evaluation.scores >= self.task.success_return
        self.evaluator.use_reference_cells(thetas, evaluation, succeeds)
        return {"thetas": thetas, "scores": evaluation.scores, "keys": evaluation.cell_ids}


class PosteriorChains(MetropolisChains):
    """Samples exactly from N(0, I) exp(return / T); with noisy returns, from its expectation."""

    def initial_thetas(self, rng: np.random.Generator) -> np.ndarray:
        return normal((self.count, self.task.architecture.size), rng)

    def propose(self, state: State, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        thetas = crank_nicolson(state["thetas"], self.task.params.step_size, rng)
        return thetas, np.zeros(self.count)
