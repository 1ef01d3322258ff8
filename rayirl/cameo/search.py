"""The hub of a search: it holds all state, and has crews do the work in synchronous rounds."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rayirl.cameo import diagnostics
from rayirl.cameo.crew import Crew, Order, Report, new_archive
from rayirl.cameo.task import Task
from rayirl.io.storage import State

CHAINS_PER_CREW, MAX_DRAWS = 64, 1_024

Call = Callable[[str, Mapping[int, tuple[Any, ...]]], list[Any]]
"""Runs a method of `Crew` on the crews with these indices, each with its arguments."""


def chain_counts(task: Task, crews: int) -> list[int]:
    chains = task.params.chains or CHAINS_PER_CREW * crews
    return [len(range(index, chains, crews)) for index in range(crews)]


def local_crews(task: Task, count: int = 1) -> Call:
    """For tests and benchmarks: crews in this process, with the same results as on actors."""
    crews = [Crew(task, chains) for chains in chain_counts(task, count)]
    return lambda method, calls: [
        getattr(crews[i], method)(*arguments) for i, arguments in calls.items()
    ]


class Search:
    def __init__(self, task: Task, seed: int, crews: int, call: Call) -> None:
        self.task, self.seed, self.call = task, seed, call
        self.archive = new_archive(task)
        self.states = [
            {"rng": np.random.default_rng([seed, i]).bit_generator.state} for i in range(crews)
        ]
        self.rounds, self.env_steps, self.quota = 0, task.survey_steps, 0.0
        self.best: tuple[float, Any] = (-math.inf, None)
        self.draws: list[np.ndarray] = []
        self.steps, self.thinning = 0, 1

    def round(self, env_steps: float = math.inf, seconds: float = math.inf) -> list[Report]:
        """Ends at the next exchange, or with the step of the chains that passes either limit.

        Crews get equal env steps, not equal steps of their chains, so that none waits for another.
        """
        patch, share = self.archive.patch(), min(self.quota, env_steps / len(self.states))
        orders = {
            i: Order(self.rounds, patch, False, state, share, seconds)
            for i, state in enumerate(self.states)
        }
        answers = dict(
            zip(orders, self.call("search", {i: (o,) for i, o in orders.items()}), strict=True)
        )
        if new := [index for index, answer in answers.items() if answer is None]:
            whole = self.archive.whole()
            again = {i: (replace(orders[i], patch=whole, whole=True),) for i in new}
            answers.update(zip(new, self.call("search", again), strict=True))
        reports: list[Report] = list(answers.values())

        self.rounds += 1
        step_cost = sum(r.env_steps for r in reports) / sum(len(r.scores) for r in reports)
        self.quota = (self.task.params.exchange_every - 0.5) * step_cost
        self.states = [report.state for report in reports]
        for report in reports:
            self.archive.merge(report.changes)
            self.env_steps += report.env_steps
            self.best = max(self.best, report.best, key=lambda best: best[0])
        for draws in zip(*(report.draws for report in reports), strict=False):
            self._keep(np.concatenate(draws))
        return reports

    def metrics(self, reports: list[Report]) -> dict[str, float]:
        proposals = sum(len(scores) for report in reports for scores in report.scores)
        metrics = {
            "env_steps": self.env_steps,
            "search/behaviours": int(self.archive.succeeding.sum()),
            "search/best_return": self.best[0],
            "search/return_mean": sum(report.return_sum for report in reports) / proposals,
            "search/acceptance": sum(report.accepted for report in reports) / proposals,
            "search/temperature": self.task.temperature,
        }
        if len(self.draws) >= 8:
            quantities = np.stack(self.draws[len(self.draws) // 2 :]).transpose(2, 0, 1)
            metrics["posterior/r_hat"] = max(map(diagnostics.r_hat, quantities))
            metrics["posterior/ess"] = min(map(diagnostics.effective_sample_size, quantities))
        return metrics

    def _keep(self, draw: np.ndarray) -> None:
        """Evenly spaced draws, twice as far apart whenever they grow too many."""
        if self.steps % self.thinning == 0:
            self.draws.append(draw)
        self.steps += 1
        if len(self.draws) == MAX_DRAWS:
            self.draws, self.thinning = self.draws[::2], 2 * self.thinning

    def state(self) -> State:
        kept = {name: getattr(self, name) for name in _PLAIN_STATE}
        return kept | {"archive": self.archive.whole(), "draws": np.array(self.draws)}

    def restore(self, state: State) -> None:
        """Into a new Search, whose crews are new too."""
        for name in _PLAIN_STATE:
            setattr(self, name, state[name])
        self.archive.apply(state["archive"])
        self.draws = list(state["draws"])


_PLAIN_STATE = ("states", "rounds", "quota", "env_steps", "best", "steps", "thinning")
