"""The coordinator of a search. It holds all state, and runs its workers in synchronous rounds."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Protocol, TypeVar

import numpy as np

from rayirl.cameo import diagnostics
from rayirl.cameo.task import Task
from rayirl.cameo.worker import RoundRequest, RoundResult, Worker, new_archive
from rayirl.io.storage import State

T = TypeVar("T")
CHAINS_PER_WORKER, MAX_DRAWS = 64, 1_024
CHECKPOINTED = ("states", "rounds", "quota", "env_steps", "best", "steps", "thinning")
"""The attributes of a `Search` that a checkpoint stores unchanged, under the same names."""


class OnWorkers(Protocol):
    def __call__(self, jobs: Mapping[int, Callable[[Worker], T]], /) -> dict[int, T]:
        """Call each job on the worker with its index, and return the results by index."""


def chain_counts(task: Task, workers: int) -> list[int]:
    """Return the number of chains of each worker, divided as evenly as possible."""
    chains = task.params.chains or CHAINS_PER_WORKER * workers
    return [len(range(index, chains, workers)) for index in range(workers)]


def local_workers(task: Task, count: int = 1) -> OnWorkers:
    """Make workers in this process, for tests and benchmarks. Results are the same as on actors."""
    workers = [Worker(task, chains) for chains in chain_counts(task, count)]
    return lambda jobs: {index: job(workers[index]) for index, job in jobs.items()}


class Search:
    """Holds the archive and every chain's state, so that a worker can be lost between rounds."""

    def __init__(self, task: Task, seed: int, workers: int, on_workers: OnWorkers) -> None:
        self.task, self.seed, self.on_workers = task, seed, on_workers
        self.archive = new_archive(task)
        rngs = [np.random.default_rng([seed, index]) for index in range(workers)]
        self.states = [{"rng": rng.bit_generator.state} for rng in rngs]
        self.rounds, self.env_steps = 0, task.probe_steps
        self.quota = 0.0
        """The env steps that each worker gets in the next round."""
        self.best: tuple[float, Any] = (-math.inf, None)
        """The score and weights of the best proposal so far."""
        self.draws: list[np.ndarray] = []
        """`posterior` only: the draws of every `thinning`th of the `steps` chain steps so far."""
        self.steps, self.thinning = 0, 1

    def round(self, env_steps: float = math.inf, seconds: float = math.inf) -> list[RoundResult]:
        """Run the workers until the next exchange, merge their results, and return these.

        A round ends early with the chain step that passes either limit. Workers get equal env
        steps, not equal chain steps, so that none waits for another.
        """
        patch = self.archive.patch()
        quota = min(self.quota, env_steps / len(self.states))
        requests = [RoundRequest(self.rounds, patch, each, quota, seconds) for each in self.states]
        answers = self._send(dict(enumerate(requests)))
        if stale := [index for index, answer in answers.items() if answer is None]:
            snapshot = self.archive.snapshot()
            again = {i: requests[i]._replace(patch=snapshot, is_snapshot=True) for i in stale}
            answers |= self._send(again)
        results = [answer for answer in answers.values() if answer]

        self.rounds += 1
        step_cost = sum(r.env_steps for r in results) / sum(len(r.scores) for r in results)
        self.quota = (self.task.params.exchange_every - 0.5) * step_cost
        self.states = [result.state for result in results]
        for result in results:
            self.archive.merge(result.changes)
            self.env_steps += result.env_steps
            self.best = max(self.best, result.best, key=lambda best: best[0])
        for draws in zip(*(result.draws for result in results), strict=False):
            self._record_draw(np.concatenate(draws))
        return results

    def _send(self, requests: Mapping[int, RoundRequest]) -> dict[int, RoundResult | None]:
        jobs = {index: partial(Worker.run_round, request=each) for index, each in requests.items()}
        return self.on_workers(jobs)

    def metrics(self, results: list[RoundResult]) -> dict[str, float]:
        """Return the search's metrics. Means are over the proposals in `results`."""
        proposals = sum(len(scores) for result in results for scores in result.scores)
        metrics = {
            "env_steps": self.env_steps,
            "search/behaviours": int(self.archive.succeeding.sum()),
            "search/best_return": self.best[0],
            "search/return_mean": sum(result.return_sum for result in results) / proposals,
            "search/acceptance": sum(result.accepted for result in results) / proposals,
            "search/temperature": self.task.temperature,
        }
        if len(self.draws) >= 8:
            quantities = np.stack(self.draws[len(self.draws) // 2 :]).transpose(2, 0, 1)
            metrics["posterior/r_hat"] = max(map(diagnostics.r_hat, quantities))
            metrics["posterior/ess"] = min(map(diagnostics.effective_sample_size, quantities))
        return metrics

    def _record_draw(self, draw: np.ndarray) -> None:
        """Keep evenly spaced draws, and double their spacing whenever there are MAX_DRAWS."""
        if self.steps % self.thinning == 0:
            self.draws.append(draw)
        self.steps += 1
        if len(self.draws) == MAX_DRAWS:
            self.draws, self.thinning = self.draws[::2], 2 * self.thinning

    def state(self) -> State:
        plain = {name: getattr(self, name) for name in CHECKPOINTED}
        return plain | {"archive": self.archive.snapshot(), "draws": np.array(self.draws)}

    def restore(self, state: State) -> None:
        """Load a checkpoint. This `Search` and its workers must be new."""
        for name in CHECKPOINTED:
            setattr(self, name, state[name])
        self.archive.apply(state["archive"])
        self.draws = list(state["draws"])
