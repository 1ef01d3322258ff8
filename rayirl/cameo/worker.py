"""A worker, which runs some of a search's chains, and evaluates policies for the export."""

import time
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rayirl.cameo.archive import Archive
from rayirl.cameo.archive_chains import ArchiveChains
from rayirl.cameo.chains import MetropolisChains, PosteriorChains, Sampler
from rayirl.cameo.evaluator import PolicyEvaluator
from rayirl.cameo.rollouts.real import RealRollouts
from rayirl.cameo.task import Task
from rayirl.envs.info import InfoKeys, info_means
from rayirl.envs.spec import EnvSpec
from rayirl.io.storage import Arrays, State

MONITORED_WEIGHTS = 3
"""How many weights, beside the return, the convergence diagnostics of `posterior` cover."""
TRAJECTORY_POINTS = 200


class RoundRequest(NamedTuple):
    """What a worker needs for one round: the archive's update, its chains' state and a budget."""

    round: int
    patch: Arrays
    state: State
    env_steps: float
    seconds: float
    is_snapshot: bool = False
    """Whether `patch` holds the whole archive."""


@dataclass
class RoundResult:
    """What a worker did in one round."""

    state: State = field(default_factory=dict)
    changes: Arrays = field(default_factory=dict)
    env_steps: int = 0
    accepted: int = 0
    return_sum: float = 0.0
    scores: list[np.ndarray] = field(default_factory=list)
    """The proposals' scores at each step. Benchmarks count discoveries by these and `cell_ids`."""
    cell_ids: list[np.ndarray] = field(default_factory=list)
    best: tuple[float, np.ndarray | None] = (-np.inf, None)
    """The score and weights of the best proposal."""
    draws: list[np.ndarray] = field(default_factory=list)
    """`posterior` only: the return and monitored weights [chains, 1 + weights] after each step."""


class Rescored(NamedTuple):
    """One policy's results on fresh episodes of the real env."""

    returns: np.ndarray
    length: float
    varied: bool
    """Whether its episodes differed from one another."""
    descriptors: dict[str, float]
    trajectory: np.ndarray
    """The first two columns of up to TRAJECTORY_POINTS observations of its first episode."""
    state_actions: np.ndarray
    """In a tabular env, a row for each distinct (observation, action) in its episodes."""
    info: dict[str, float]
    """The means over its episodes of the env's own metrics."""


class Worker:
    """Runs `chains` chains. It keeps only caches, so a new worker can replace it at any round."""

    def __init__(self, task: Task, chains: int) -> None:
        self.task, self.chains = task, chains
        self.next_round: int | None = None

    @cached_property
    def evaluator(self) -> PolicyEvaluator:
        return PolicyEvaluator(self.task)

    @cached_property
    def sampler(self) -> Sampler:
        kinds = {
            "archive": ArchiveChains,
            "metropolis": MetropolisChains,
            "posterior": PosteriorChains,
        }
        if self.task.params.method not in kinds:  # Only the flow samplers need torch.
            from rayirl.cameo.flow_chains import CuriosityChains, FlowChains

            kinds = {"flow": FlowChains, "flow_curiosity": CuriosityChains}
        return kinds[self.task.params.method](self.evaluator, self.chains)

    def run_round(self, request: RoundRequest) -> RoundResult | None:
        """Step the chains at least once, and until the request's env steps or seconds are used.

        Returns None if this worker missed the previous round, and so needs the whole archive.
        """
        if request.is_snapshot:
            self.archive = new_archive(self.task)
        elif request.round != self.next_round:
            return None
        self.archive.apply(request.patch)
        self.next_round = request.round + 1
        state, result = dict(request.state), RoundResult()
        rng = np.random.default_rng()
        rng.bit_generator.state = state["rng"]
        deadline = time.monotonic() + request.seconds
        self.evaluator.env_steps = 0
        self._step(state, rng, result)
        while self.evaluator.env_steps < request.env_steps and time.monotonic() < deadline:
            self._step(state, rng, result)
        result.state = state | {"rng": rng.bit_generator.state}
        result.changes, result.env_steps = self.archive.changes(), self.evaluator.env_steps
        return result

    def _step(self, state: State, rng: np.random.Generator, result: RoundResult) -> None:
        """Step the chains once, and add the step to `result`."""
        step = self.sampler.step(state, self.archive, rng)
        result.accepted += int(step.accepted.sum())
        result.return_sum += float(step.return_sum)
        result.scores.append(step.scores)
        result.cell_ids.append(step.cell_ids)
        top = np.nan_to_num(step.scores, nan=-np.inf).argmax()
        if step.scores[top] > result.best[0]:
            result.best = (float(step.scores[top]), step.thetas[top])
        if self.task.params.method == "posterior":
            result.draws.append(np.c_[state["scores"], state["thetas"][:, :MONITORED_WEIGHTS]])

    def screen(self, thetas: np.ndarray, episodes: int, seed: list[int]) -> list[np.ndarray]:
        """Return each policy's returns [E], on fresh episodes with common seeds."""
        batches = self.evaluator.play(thetas, episodes, np.random.default_rng(seed), common=True)
        return [returns for _, outcomes in batches for returns in outcomes.returns]

    def measure(
        self, thetas: np.ndarray, episodes: int, seed: list[int]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return each policy's cell [K] and descriptors [E, K], on episodes with common seeds."""
        descriptor, rng = self.evaluator.descriptor, np.random.default_rng(seed)
        batches = self.evaluator.play(thetas, episodes, rng, descriptor.needs_traces, common=True)
        values = np.concatenate([descriptor.measure(outcomes) for _, outcomes in batches])
        return list(zip(descriptor.cells(values.mean(1)), values, strict=True))

    def rescore(
        self,
        thetas: np.ndarray,
        episodes: int,
        seed: list[int],
        real: tuple[EnvSpec, int, float, InfoKeys],
    ) -> list[Rescored]:
        """Return each policy's results on episodes with common seeds, which Gymnasium plays.

        `real` holds the env, its step limit, the discount factor and the `info` keys to record.
        """
        descriptor, architecture = self.evaluator.descriptor, self.task.architecture
        columns = min(architecture.encoding.width, 2)
        rng, rescored = np.random.default_rng(seed), []
        with closing(RealRollouts(architecture, *real)) as rollouts:
            batches = self.evaluator.play(thetas, episodes, rng, True, rollouts, common=True)
            for _, outcomes in batches:
                for index, values in enumerate(descriptor.describe(outcomes).tolist()):
                    traces, lengths = outcomes.traces[index], outcomes.lengths[index]
                    points = np.linspace(0, lengths[0], TRAJECTORY_POINTS).round().astype(int)
                    steps = traces[np.arange(traces.shape[1]) < lengths[:, None]]
                    result = Rescored(
                        returns=outcomes.returns[index],
                        length=float(lengths.mean()),
                        varied=not np.allclose(traces, traces[0]),
                        descriptors=dict(zip(descriptor.names, values, strict=True)),
                        trajectory=traces[0, np.unique(points), :columns],
                        state_actions=np.unique(steps if self.task.tabular else steps[:0], axis=0),
                        info=info_means(rollouts.info_logs[index * episodes :][:episodes]),
                    )
                    rescored.append(result)
        return rescored

    def rollouts_name(self) -> str:
        return self.evaluator.rollouts.name

    def has_exact_cells(self) -> bool:
        return self.evaluator.descriptor.exact


def new_archive(task: Task) -> Archive:
    return Archive(task.params.archive_size, task.architecture.size, task.success_return)
