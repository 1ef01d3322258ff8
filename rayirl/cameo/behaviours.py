"""When two policies count as different: each behaviour has a key, a 64-bit integer."""

import hashlib
import math
from typing import Any

import numpy as np

from rayirl.cameo.descriptors import find_function, summary_column
from rayirl.cameo.rollouts.outcomes import Outcomes, Rollouts
from rayirl.cameo.rollouts.table import TableRollouts
from rayirl.cameo.task import Task
from rayirl.envs.watchdog import watched
from rayirl.errors import EnvError, describe
from rayirl.utils.compiling import njit


class Behaviours:
    names: tuple[str, ...] = ()
    """Of the descriptors."""
    needs_traces = False
    exact = False
    """Whether a key follows from the weights alone, whatever episodes were played."""

    def describe(self, outcomes: Outcomes) -> np.ndarray:
        """[P, descriptors], the mean over each policy's episodes."""
        return np.zeros((len(outcomes.returns), 0))

    def measure(self, outcomes: Outcomes) -> np.ndarray:
        """Return [P, E, K] numbers that describe each episode. Exact keys need none."""
        raise NotImplementedError

    def cells(self, means: np.ndarray) -> np.ndarray:
        """Return the cell [P, K] of each mean of `measure`. With no grid, each has its own."""
        return means

    def keys(self, thetas: np.ndarray, outcomes: Outcomes) -> np.ndarray:
        raise NotImplementedError


class Choices(Behaviours):
    """With a table: what a policy does in every state that it can reach within the time limit.

    Two policies share a key exactly when their trajectories have the same law, so the key holds no
    noise on a slippery env. On a deterministic one it is the path up to its first revisit.
    """

    exact = True

    def __init__(self, rollouts: TableRollouts) -> None:
        self.rollouts, table = rollouts, rollouts.table
        self.goes_on = (table.probability > 0) & ~table.terminated
        self.marks = np.zeros(table.probability.shape[:2], np.int64)
        for pair in np.ndindex(self.marks.shape):  # Actions with the same effects get one mark.
            effects: dict[Any, float] = {}
            columns = (table.next_state[pair], table.reward[pair], table.terminated[pair])
            for probability, *effect in zip(table.probability[pair], *columns, strict=True):
                if probability:
                    effects[tuple(effect)] = effects.get(tuple(effect), 0) + probability
            listed = [
                [pair[0], *effect, round(probability, 9)]
                for effect, probability in sorted(effects.items())
            ]
            self.marks[pair] = _digest(np.array(listed, float))

    def keys(self, thetas: np.ndarray, outcomes: Outcomes) -> np.ndarray:
        table, choices = self.rollouts.table, self.rollouts.choices(thetas)
        return _reachable_marks(
            choices,
            table.start > 0,
            table.next_state,
            self.goes_on,
            self.marks,
            self.rollouts.max_steps,
        )


class Paths(Behaviours):
    """In a deterministic env of categories with no table: the observations up to a revisit."""

    needs_traces = True

    def __init__(self, width: int) -> None:
        self.width = width

    def measure(self, outcomes: Outcomes) -> np.ndarray:
        """Return the eight bytes of each path's hash."""
        return self._hashes(outcomes)[..., None].view(np.uint8).astype(float)

    def keys(self, thetas: np.ndarray, outcomes: Outcomes) -> np.ndarray:
        return self._hashes(outcomes)[:, 0]

    def _hashes(self, outcomes: Outcomes) -> np.ndarray:
        hashes = np.zeros(outcomes.lengths.shape, np.int64)
        for episode, length in np.ndenumerate(outcomes.lengths):
            rows = outcomes.traces[episode][: length + 1, : self.width]
            hashes[episode] = _digest(self._path(rows))
        return hashes

    def _path(self, rows: np.ndarray) -> np.ndarray:
        seen = set()
        for step, row in enumerate(map(bytes, rows)):
            if row in seen:
                return rows[: step + 1]
            seen.add(row)
        return rows


class Cells(Behaviours):
    """A cell of a grid over descriptors. One with no bounds has a grid with no edges."""

    def __init__(self, task: Task) -> None:
        architecture, bins = task.architecture, task.params.bins
        self.width, self.actions = architecture.encoding.width, architecture.actions
        wanted = task.params.descriptors
        self.names = tuple(wanted) or ("drift", "reach")
        self.functions = {n: find_function(n, task.env) for n in wanted if ":" in n}
        self.needs_traces = bool(self.functions)
        gain = architecture.scaling[1].astype(float)
        action_spans = np.nan_to_num(np.ptp(architecture.actions.limits, axis=0), posinf=2)
        spans = np.r_[
            2 / gain, 1 / gain, action_spans if len(action_spans) else architecture.actions.count
        ]
        self.mix, span = np.zeros((len(spans), len(self.names))), np.ones(len(self.names))
        for index, name in enumerate(wanted):
            if name not in self.functions:
                column = summary_column(name, self.width, self.actions.columns)
                self.mix[column, index], span[index] = 1, spans[column]
        if not wanted:
            # Unequal weights, so that opposite changes in two features do not cancel.
            weights = np.cos(np.arange(self.width))
            self.mix[: self.width, 0] = gain * weights / np.linalg.norm(weights) / 2
            self.mix[self.width : 2 * self.width, 1] = gain / math.sqrt(self.width)
        bounds = [wanted.get(name) for name in self.names]
        self.low = np.array([ends[0] if ends else 0 for ends in bounds])
        self.cell = (
            np.array([np.ptp(ends) if ends else s for ends, s in zip(bounds, span, strict=True)])
            / bins
        )
        self.edges = np.array([(0, bins - 1) if ends else (-(2**40), 2**40) for ends in bounds]).T

    def describe(self, outcomes: Outcomes) -> np.ndarray:
        return self.measure(outcomes).mean(1)

    def measure(self, outcomes: Outcomes) -> np.ndarray:
        values = (outcomes.sums / outcomes.lengths[..., None]) @ self.mix
        for name in self.functions:
            for episode, length in np.ndenumerate(outcomes.lengths):
                trace = outcomes.traces[episode][:length]
                values[episode][self.names.index(name)] = self._call(name, trace)
        return values

    def cells(self, means: np.ndarray) -> np.ndarray:
        return np.floor((means - self.low) / self.cell).clip(*self.edges)

    def keys(self, thetas: np.ndarray, outcomes: Outcomes) -> np.ndarray:
        cells = self.cells(self.describe(outcomes))
        return cells.astype(np.int64) @ (1_000_003 ** np.arange(len(self.names)))

    @watched("a descriptor")
    def _call(self, name: str, trace: np.ndarray) -> float:
        actions = np.asarray(self.actions.for_env(trace[:, self.width :]))
        try:
            given = self.functions[name](trace[:, : self.width].copy(), actions)
            value = np.asarray(given, float)
        except (Exception, SystemExit) as error:
            raise EnvError(f"the descriptor {name} raised {describe(error)}") from error
        if value.size != 1 or not np.isfinite(value).all():
            given = repr(np.asarray(given).tolist()).replace("nan", "NaN")[:80]
            raise EnvError(
                f"the descriptor {name} gave {given}, where one finite number is needed."
            )
        return float(value.item())


def behaviours_of(task: Task, rollouts: Rollouts) -> Behaviours:
    encoding = task.architecture.encoding
    if not task.params.descriptors:
        if isinstance(rollouts, TableRollouts):
            return Choices(rollouts)
        if task.deterministic and not encoding.numbers:
            return Paths(encoding.width)
    return Cells(task)


def _digest(array: np.ndarray) -> int:
    return int.from_bytes(hashlib.blake2b(array.tobytes(), digest_size=8).digest(), signed=True)


@njit()
def _reachable_marks(
    choices: np.ndarray,
    starts: np.ndarray,
    next_state: np.ndarray,
    goes_on: np.ndarray,
    marks: np.ndarray,
    max_steps: int,
) -> np.ndarray:
    """Return the XOR of each policy's marks, over the states that a breadth-first search finds."""
    keys, queue = np.zeros(len(choices), np.int64), np.empty(len(starts), np.int64)
    for index, policy in enumerate(choices):
        depth, done, found = np.where(starts, 0, -1), 0, starts.sum()
        queue[:found] = np.flatnonzero(starts)
        while done < found and depth[queue[done]] < max_steps:
            state = queue[done]
            done += 1
            keys[index] ^= marks[state, policy[state]]
            for outcome, to in enumerate(next_state[state, policy[state]]):
                if goes_on[state, policy[state], outcome] and depth[to] < 0:
                    depth[to], queue[found] = depth[state] + 1, to
                    found += 1
    return keys
