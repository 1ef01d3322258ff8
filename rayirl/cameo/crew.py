"""The work of one actor. It keeps only caches, so another can take its place at any round."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from pkgutil import resolve_name

import numpy as np

from rayirl.cameo.archive import Archive
from rayirl.cameo.chains import Sampler
from rayirl.cameo.judge import Judge
from rayirl.cameo.rescoring import Rescored, rescore
from rayirl.cameo.rollouts.real import RealRollouts
from rayirl.cameo.task import Task
from rayirl.envs.spec import EnvSpec
from rayirl.io.storage import Arrays, State

SAMPLERS = {
    "archive": "archive_chains:ArchiveChains",
    "metropolis": "chains:Chains",
    "posterior": "chains:Posterior",
    "flow": "flow_chains:FlowChains",
    "flow_curiosity": "flow_chains:CuriousChains",
}
WATCHED_WEIGHTS = 3


@dataclass(frozen=True)
class Order:
    round: int
    patch: Arrays
    whole: bool
    """Whether the patch is the whole archive."""
    state: State
    env_steps: float
    seconds: float


@dataclass
class Report:
    state: State = field(default_factory=dict)
    changes: Arrays = field(default_factory=dict)
    env_steps: int = 0
    accepted: int = 0
    return_sum: float = 0.0
    scores: list[np.ndarray] = field(default_factory=list)
    """Of the proposals at each step, beside their `keys`, by which benchmarks count finds."""
    keys: list[np.ndarray] = field(default_factory=list)
    best: tuple[float, np.ndarray | None] = (-np.inf, None)
    draws: list[np.ndarray] = field(default_factory=list)
    """`posterior`: [chains, quantities] after each step; the return, and a few weights."""


class Crew:
    def __init__(self, task: Task, chains: int) -> None:
        self.task, self.chains, self.round = task, chains, -2  # So no order follows on.

    @cached_property
    def judge(self) -> Judge:
        return Judge(self.task)

    @cached_property
    def sampler(self) -> Sampler:
        return resolve_name(f"rayirl.cameo.{SAMPLERS[self.task.params.method]}")(
            self.judge, self.chains
        )

    def search(self, order: Order) -> Report | None:
        """Step the chains until they pass a limit of the order. None asks for the whole archive."""
        if order.whole:
            self.archive = new_archive(self.task)
        elif order.round != self.round + 1:
            return None
        self.archive.apply(order.patch)
        self.round = order.round
        rng, state, report = np.random.default_rng(), dict(order.state), Report()
        rng.bit_generator.state = state["rng"]
        began, self.judge.env_steps = time.monotonic(), 0
        while not report.scores or (
            self.judge.env_steps < order.env_steps and time.monotonic() - began < order.seconds
        ):
            self._step(state, rng, report)
        report.state = state | {"rng": rng.bit_generator.state}
        report.changes, report.env_steps = self.archive.changes(), self.judge.env_steps
        return report

    def _step(self, state: State, rng: np.random.Generator, report: Report) -> None:
        step = self.sampler.step(state, self.archive, rng)
        report.accepted += int(step.accepted.sum())
        report.return_sum += float(step.return_sum)
        report.scores.append(step.scores)
        report.keys.append(step.keys)
        top = np.nan_to_num(step.scores, nan=-np.inf).argmax()
        if step.scores[top] > report.best[0]:
            report.best = (float(step.scores[top]), step.thetas[top])
        if self.task.params.method == "posterior":
            report.draws.append(
                np.column_stack([state["scores"], state["thetas"][:, :WATCHED_WEIGHTS]])
            )

    def screen(self, thetas: np.ndarray, episodes: int, seed: list[int]) -> list[np.ndarray]:
        """Return each policy's returns, on fresh episodes with common seeds."""
        batches = self.judge.play(thetas, episodes, np.random.default_rng(seed), False, common=True)
        return [returns for _, outcomes in batches for returns in outcomes.returns]

    def measure(
        self, thetas: np.ndarray, episodes: int, seed: list[int]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each policy's cell [K] and descriptors [E, K], on episodes with common seeds."""
        behaviours, rng = self.judge.behaviours, np.random.default_rng(seed)
        batches = self.judge.play(thetas, episodes, rng, behaviours.needs_traces, common=True)
        values = np.concatenate([behaviours.measure(outcomes) for _, outcomes in batches])
        return list(zip(behaviours.cells(values.mean(1)), values, strict=True))

    def rescore(
        self,
        thetas: np.ndarray,
        episodes: int,
        seed: list[int],
        env: EnvSpec,
        max_steps: int,
        gamma: float,
    ) -> list[Rescored]:
        real = RealRollouts(env, self.task.architecture, max_steps, gamma)
        try:
            return rescore(self.judge, real, thetas, episodes, np.random.default_rng(seed))
        finally:
            real.close()

    def rollouts_name(self) -> str:
        return self.judge.rollouts.name

    def has_exact_keys(self) -> bool:
        return self.judge.behaviours.exact


def new_archive(task: Task) -> Archive:
    return Archive(task.params.archive_size, task.architecture.size, task.success_return)
