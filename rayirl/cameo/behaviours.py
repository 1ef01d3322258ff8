"""Behaviour descriptors, which decide whether two policies count as different.

Each maps a policy to a cell id, a 64-bit integer: the index of a grid cell, or a hash. Shapes are
of P policies, E episodes and K descriptor values.
"""

import hashlib
import math
from collections import defaultdict

import numpy as np

from rayirl.cameo.descriptors import find_function, summary_column
from rayirl.cameo.policy import ArrayTuple
from rayirl.cameo.rollouts.outcomes import Outcomes, Rollouts
from rayirl.cameo.rollouts.table import TableRollouts
from rayirl.cameo.task import Task
from rayirl.envs.watchdog import watched
from rayirl.errors import EnvError, describe
from rayirl.utils.compiling import njit


class BehaviourDescriptor:
    names: tuple[str, ...] = ()
    """The names of the values that `describe` returns."""
    needs_traces = False
    """Whether it reads each step of an episode, and not just the sums over steps."""
    exact = False
    """Whether a cell id follows from the weights alone, whatever episodes were played."""

    def describe(self, outcomes: Outcomes) -> np.ndarray:
        """Return the named values [P, len(names)], averaged over each policy's episodes."""
        return np.zeros((len(outcomes.returns), 0))

    def measure(self, outcomes: Outcomes) -> np.ndarray:
        """Return values [P, E, K] that describe each episode. An `exact` descriptor has none."""
        raise NotImplementedError

    def cells(self, means: np.ndarray) -> np.ndarray:
        """Return the grid coordinates [P, K] of means of `measure`, or with no grid the means."""
        return means

    def cell_ids(self, thetas: np.ndarray, outcomes: Outcomes) -> np.ndarray:
        """Return the cell id [P] of each policy."""
        raise NotImplementedError


class ReachableActions(BehaviourDescriptor):
    """Hashes a policy's actions in the states of a tabular MDP that it can reach in time.

    Two policies share a cell exactly when their trajectories have the same distribution, so the
    cell id has no noise in a stochastic env. In a deterministic one it identifies the path up to
    the first revisited state.
    """

    exact = True

    def __init__(self, rollouts: TableRollouts) -> None:
        self.rollouts = rollouts
        table = rollouts.table
        # Actions with the same effects in a state get the same hash.
        hashes = np.zeros(table.probability.shape[:2], np.int64)
        for pair in np.ndindex(hashes.shape):
            effects: dict[tuple[float, ...], float] = defaultdict(float)
            columns = (table.next_state[pair], table.reward[pair], table.terminated[pair])
            for probability, *effect in zip(table.probability[pair], *columns, strict=True):
                if probability:
                    effects[tuple(effect)] += probability
            listed = [[pair[0], *effect, round(p, 9)] for effect, p in sorted(effects.items())]
            hashes[pair] = _hash(np.array(listed, float))
        continues = (table.probability > 0) & ~table.terminated
        self.graph = (table.start > 0, table.next_state, continues, hashes)

    def cell_ids(self, thetas: np.ndarray, outcomes: Outcomes) -> np.ndarray:
        return _hash_reachable(self.rollouts.actions(thetas), self.graph, self.rollouts.max_steps)


class ObservationPath(BehaviourDescriptor):
    """Hashes an episode's observations, up to the first that repeats.

    It serves deterministic envs that have discrete observations but no transition table.
    """

    needs_traces = True

    def __init__(self, width: int) -> None:
        self.width = width

    def measure(self, outcomes: Outcomes) -> np.ndarray:
        """Return the eight bytes of each path's hash."""
        return self._hashes(outcomes)[..., None].view(np.uint8).astype(float)

    def cell_ids(self, thetas: np.ndarray, outcomes: Outcomes) -> np.ndarray:
        return self._hashes(outcomes)[:, 0]

    def _hashes(self, outcomes: Outcomes) -> np.ndarray:
        hashes = np.zeros(outcomes.lengths.shape, np.int64)
        for episode, length in np.ndenumerate(outcomes.lengths):
            rows = outcomes.traces[episode][: length + 1, : self.width]
            hashes[episode] = _hash(_until_first_repeat(rows))
        return hashes


class DescriptorGrid(BehaviourDescriptor):
    """Bins `params.descriptors`, or by default `drift` and `reach`, on a grid as in MAP-Elites.

    Along a descriptor with no bounds the grid is unbounded, and `bins` cells span the range that
    was seen under random actions.
    """

    def __init__(self, task: Task) -> None:
        architecture, bins = task.architecture, task.params.bins
        self.width, self.actions = architecture.encoding.width, architecture.actions
        wanted = task.params.descriptors
        self.names = tuple(wanted) or ("drift", "reach")
        self.functions = {name: find_function(name, task.env) for name in wanted if ":" in name}
        self.needs_traces = bool(self.functions)
        scale = architecture.scaling[1].astype(float)
        box_ranges = np.nan_to_num(np.ptp(self.actions.limits, axis=0), posinf=2)
        column_ranges = np.r_[2 / scale, 1 / scale, self.actions.count or box_ranges]
        # A built-in descriptor is a linear function of an episode's means of `Outcomes.sums`.
        self.projection = np.zeros((len(column_ranges), len(self.names)))
        ranges = np.ones(len(self.names))
        for index, (name, given) in enumerate(wanted.items()):
            if name not in self.functions:
                column = summary_column(name, self.width, self.actions.columns)
                self.projection[column, index] = 1
                ranges[index] = column_ranges[column]
            if given:
                ranges[index] = np.ptp(given)
        if not wanted:
            # Unequal weights, so that opposite changes in two features do not cancel.
            weights = np.cos(np.arange(self.width))
            self.projection[: self.width, 0] = scale * weights / np.linalg.norm(weights) / 2
            self.projection[self.width : 2 * self.width, 1] = scale / math.sqrt(self.width)
        bounds = [wanted.get(name) for name in self.names]
        self.low = np.array([ends[0] if ends else 0 for ends in bounds])
        self.cell_size = ranges / bins
        self.edges = np.array([(0, bins - 1) if ends else (-(2**40), 2**40) for ends in bounds]).T

    def describe(self, outcomes: Outcomes) -> np.ndarray:
        return self.measure(outcomes).mean(1)

    def measure(self, outcomes: Outcomes) -> np.ndarray:
        values = (outcomes.sums / outcomes.lengths[..., None]) @ self.projection
        for name in self.functions:
            for episode, length in np.ndenumerate(outcomes.lengths):
                trace = outcomes.traces[episode][:length]
                values[episode][self.names.index(name)] = self._call(name, trace)
        return values

    def cells(self, means: np.ndarray) -> np.ndarray:
        return np.floor((means - self.low) / self.cell_size).clip(*self.edges)

    def cell_ids(self, thetas: np.ndarray, outcomes: Outcomes) -> np.ndarray:
        cells = self.cells(self.describe(outcomes))
        return cells.astype(np.int64) @ (1_000_003 ** np.arange(len(self.names)))

    @watched("a descriptor")
    def _call(self, name: str, trace: np.ndarray) -> float:
        """Call the user's descriptor function on one episode, and check its result."""
        actions = np.asarray(self.actions.for_env(trace[:, self.width :]))
        try:
            given = self.functions[name](trace[:, : self.width].copy(), actions)
            value = np.asarray(given, float)
        except (Exception, SystemExit) as error:
            raise EnvError(f"the descriptor {name} raised {describe(error)}") from error
        if value.size != 1 or not np.isfinite(value).all():
            text = repr(np.asarray(given).tolist()).replace("nan", "NaN")[:80]
            raise EnvError(f"the descriptor {name} gave {text}, where one finite number is needed.")
        return float(value.item())


def choose_descriptor(task: Task, rollouts: Rollouts) -> BehaviourDescriptor:
    """Return a grid over the user's descriptors, or else the default that suits the env."""
    encoding = task.architecture.encoding
    if not task.params.descriptors:
        if isinstance(rollouts, TableRollouts):
            return ReachableActions(rollouts)
        if task.deterministic and not encoding.numbers:
            return ObservationPath(encoding.width)
    return DescriptorGrid(task)


def _until_first_repeat(rows: np.ndarray) -> np.ndarray:
    seen = set()
    for step, row in enumerate(map(bytes, rows)):
        if row in seen:
            return rows[: step + 1]
        seen.add(row)
    return rows


def _hash(array: np.ndarray) -> int:
    return int.from_bytes(hashlib.blake2b(array.tobytes(), digest_size=8).digest(), signed=True)


@njit()
def _hash_reachable(policies: np.ndarray, graph: ArrayTuple, max_steps: int) -> np.ndarray:
    """Return, for each policy [S] of actions, the XOR of its reachable state-action hashes.

    A breadth-first search finds the states in which the policy can act within `max_steps`.
    """
    starts, next_state, continues, hashes = graph
    cell_ids = np.zeros(len(policies), np.int64)
    queue = np.empty(len(starts), np.int64)
    for index, policy in enumerate(policies):
        depth = np.where(starts, 0, -1)
        head, tail = 0, starts.sum()
        queue[:tail] = np.flatnonzero(starts)
        while head < tail and depth[queue[head]] < max_steps:
            state = queue[head]
            head += 1
            cell_ids[index] ^= hashes[state, policy[state]]
            for outcome, successor in enumerate(next_state[state, policy[state]]):
                if continues[state, policy[state], outcome] and depth[successor] < 0:
                    depth[successor], queue[tail] = depth[state] + 1, successor
                    tail += 1
    return cell_ids
