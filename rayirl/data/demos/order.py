"""Putting the rows of one file in the order of its step counter or its time column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rayirl.data.demos.clocks import Clock
from rayirl.data.demos.columns import FLAGS
from rayirl.data.demos.log_reader import Log
from rayirl.data.sheets.files import natural_sort_key
from rayirl.errors import InputError

ROLES = {"step": "a step counter", "time": "a time"}
_AMBIGUOUS_DATES = (
    "has dates that could be day first or month first, which order the rows differently. Write "
    "them as 2026-01-31"
)


class Unordered(InputError):
    """A clock does not determine the order of the rows."""


@dataclass(frozen=True)
class Order:
    """A permutation of a file's N rows in which those of each episode id are contiguous."""

    log: Log
    rows: np.ndarray
    """[N]: the row of `log` at each position."""
    episode: np.ndarray
    """[N]: the episode id at each position, numbered from 0."""
    restarts: np.ndarray
    """[N - 1]: whether a clock restarts at the next position, under the same id."""
    has_ids: bool
    """False where the file has no episode column, so that one id covers all its episodes."""
    notes: tuple[str, ...] = ()

    @property
    def same(self) -> np.ndarray:
        """A mask [N - 1]: the next position has the same id, and no clock restarts there."""
        return (np.diff(self.episode) == 0) & ~self.restarts

    @property
    def ends(self) -> np.ndarray:
        """A mask [N] of the positions whose row has an end flag, or no action."""
        return (self.log.flag(*FLAGS) | self.log.lacks_action())[self.rows]

    def values(self, clock: Clock, reading: int = 0) -> np.ndarray:
        """Return the values [N] of a clock at each position.

        A row with no action holds a last observation, and its counter may repeat or be empty. It is
        given the value of the row before, plus a fraction of a step so that it sorts after it.
        """
        values = clock.readings[reading][self.rows]
        no_action = self.log.lacks_action()[self.rows]
        if not no_action.any():
            return values
        filled = np.where(no_action, pd.Series(values).ffill(), values)
        return np.where(no_action, filled + 0.25, filled) if clock.role == "step" else filled

    def breaks(self) -> int:
        """Count the end flags and the discontinuities of `next_obs` inside episodes."""
        return int(np.sum(self.same & (self.ends[:-1] | self.log[self.rows].jumps())))


def put_in_order(log: Log, episode: np.ndarray, has_ids: bool, clocks: Sequence[Clock]) -> Order:
    """Order the rows by the trusted clocks, with a note on any other clock that disagrees.

    `episode` [N] numbers the rows' episode ids from 0. `has_ids` says that a column gave them.
    """
    rows = np.argsort(episode, kind="stable")
    written = Order(log, rows, episode[rows], np.zeros(len(rows) - 1, bool), has_ids)
    order, used = _first_that_works(written, clocks)
    if (order.rows != written.rows).any():
        if all(each.source != "stated" for each in used) and order.breaks() > written.breaks():
            order, used = written, []  # The column counts down, such as the steps that remain.
        else:
            order = _oldest_episode_first(order, clocks)
    unused = [each for each in clocks if all(each is not other for other in used)]
    notes = [note for each in unused for note in _notes_on_disagreement(order, each)]
    if used and used[-1].role == "step" and not order.log.next_obs:
        notes += _notes_on_skips(order, used[-1])
    return replace(order, notes=(*order.notes, *notes))


def _first_that_works(written: Order, clocks: Sequence[Clock]) -> tuple[Order, list[Clock]]:
    """Return the first order that the trusted clocks give, and the clocks that it used.

    The candidates are the time followed by the counter, and each of them alone. If all fail, the
    rows stay as written, or are refused if `_must_fit` says so.
    """
    trusted = [each for each in clocks if each.source != "suspected"]
    step, time = ([each for each in trusted if each.role == role][:1] for role in ROLES)
    if time and (time[0].source == "stated" or time[0].is_date):
        attempts = [time + step, step, time]
    else:  # A number that is merely called `time` may be a duration.
        attempts = [step, time + step, time]
    errors: dict[str, Unordered] = {}
    for attempt in filter(None, attempts):
        if attempt is time and step and _must_fit(written, step[0]):
            break
        order = written
        try:
            for clock in attempt:
                order = _order_by(order, clock, step[0] if clock is not attempt[-1] else None)
        except Unordered as error:
            errors[clock.role] = error
        else:
            return order, attempt
    for clock in step + time:
        if clock.role in errors and _must_fit(written, clock):
            raise errors[clock.role]
    return written, []


def _must_fit(order: Order, clock: Clock) -> bool:
    """Return whether to refuse a log that `clock` cannot order.

    That holds for a stated clock, and for a counter that changes on many rows. A column named
    `step` that seldom changes is more likely the phase of a process.
    """
    if clock.source == "stated":
        return True
    values = order.values(clock)
    changes = np.diff(values)[order.same] != 0
    return clock.role == "step" and not np.isnan(values).any() and changes.mean() >= 0.4


def _order_by(order: Order, clock: Clock, then: Clock | None) -> Order:
    """Order the rows of each id by `clock`, and mark where it restarts. `then` breaks ties."""
    readings = [order.values(clock, index) for index in range(len(clock.readings))]
    if (empty := np.isnan(readings[0])).any():
        raise _unordered(order, clock, int(empty.argmax()), "is empty. Fill it in")
    ties = None if then is None else order.values(then)
    (indices, how), *others = (_permutation(order, clock, values, ties) for values in readings)
    if others and (differing := others[0][0] != indices).any():
        raise _unordered(order, clock, int(differing.argmax()), _AMBIGUOUS_DATES)
    order = replace(order, rows=order.rows[indices])
    restarts = _out_of_order(readings[0][indices], order, clock)
    notes = [f"The rows were {how} by the column '{clock.name}'."] if how else []
    if (restarts & ~order.ends[:-1]).any():
        notes.append(f"A new episode starts wherever the column '{clock.name}' starts again.")
    if notes and clock.source != "stated":
        notes[-1] += f" {_how_to_ignore(clock)}"
    return replace(order, restarts=restarts, notes=(*order.notes, *notes))


def _permutation(
    order: Order, clock: Clock, values: np.ndarray, ties: np.ndarray | None
) -> tuple[np.ndarray, str]:
    """Return the permutation that orders `values` within each id, and a word for it.

    The word is "reversed", "sorted" or "" for no change. Raises Unordered if there is no such
    permutation.

    A time that was only recognised is not sorted unless it looks shuffled, since the clock may have
    been set back, as at the end of daylight saving time. A decrease counts as a restart if it goes
    back to the first value, or near it in case an episode's first rows are missing.
    """
    forward = np.arange(len(values))
    if not (out_of_order := _out_of_order(values, order, clock)).any():
        return forward, ""
    same = np.diff(order.episode) == 0
    backward = np.lexsort((-forward, order.episode))
    changes = np.diff(values)[same]
    is_backward = np.sum(changes < 0) > np.sum(changes > 0)
    indices, how = (backward, "reversed") if is_backward else (forward, "")
    by_value = np.lexsort((forward if ties is None else ties, values, order.episode))
    repeats = same & (np.diff(values[by_value]) == 0)
    is_shuffled = clock.is_date and np.mean(changes < 0) >= 0.2
    may_sort = clock.role == "step" or clock.source == "stated" or is_shuffled
    if may_sort and not repeats.any() and (clock.is_date or order.has_ids):
        return by_value, "reversed" if (by_value == backward).all() else "sorted"
    out_of_order = _out_of_order(values[indices], order, clock)
    stride = _stride(values[indices], same)
    start = values.min() if clock.source == "stated" else min(values.min(), max(stride, 1))
    before, after = values[indices][:-1] - start, values[indices][1:] - start
    is_restart = (after <= stride / 2) | ((after <= 3 * stride) & (after < before / 2))
    wrong = out_of_order & ~is_restart & ~order.ends[indices][:-1]
    if not wrong.any():
        return indices, how
    if may_sort and (ties is not None or not repeats.any()):
        return by_value, "sorted"
    problem = (
        "is out of order, and cannot sort the rows, since its values repeat. Remove repeated rows, "
        "or name the columns that tell episodes apart, as in `columns: {episode: [env, run], "
        "time: ts, step: t}`"
    )
    raise _unordered(order, clock, indices[wrong.argmax() + 1], problem)


def _out_of_order(values: np.ndarray, order: Order, clock: Clock) -> np.ndarray:
    """Return a mask [N - 1] of where `values` decrease within an id, or a step repeats."""
    changes = np.diff(values)
    return (np.diff(order.episode) == 0) & (changes <= 0 if clock.role == "step" else changes < 0)


def _stride(values: np.ndarray, same: np.ndarray) -> float:
    """Return the median increase from one row to the next of the same id, or 0 if there is none."""
    changes = np.diff(values)[same]
    return float(np.quantile(changes[changes > 0], 0.5, method="lower")) if any(changes > 0) else 0


def _oldest_episode_first(order: Order, clocks: Sequence[Clock]) -> Order:
    """Order the ids by their first date, or else by name."""
    firsts = np.flatnonzero(np.diff(order.episode, prepend=-1))
    dates = [each for each in clocks if each.is_date and each.source != "suspected"]
    labels = order.log.origin.episode[order.rows[firsts]]
    keys = labels if labels.dtype.kind in "iu" else [tuple(natural_sort_key(x)) for x in labels]
    ranks = pd.factorize(pd.Series(keys), sort=True)[0]
    starts = [order.values(each)[firsts] for each in dates[:1]]
    episode = np.argsort(np.lexsort((ranks, *starts)))[order.episode]
    indices = np.argsort(episode, kind="stable")
    restarts = np.r_[order.restarts, False][indices][:-1]
    return replace(order, rows=order.rows[indices], episode=episode[indices], restarts=restarts)


def _notes_on_disagreement(order: Order, clock: Clock) -> Iterator[str]:
    """Yield a note if an unused clock contradicts the order under all of its readings."""
    inside = order.same & ~order.ends[:-1]
    for index in range(len(clock.readings)):
        changes = np.diff(order.values(clock, index))[inside]
        repeats = clock.source == "recognised" and clock.role == "step" and (changes == 0).any()
        if not repeats and not (changes < 0).any():
            return
    if clock.source == "stated":
        yield f"The column '{clock.name}' disagrees with the step counter, whose order is kept."
        return
    column = f"The column '{clock.name}'" if clock.name else "A column with no name"
    name = clock.name or "NAME"
    yield (
        f"{column} looks like {ROLES[clock.role]}, and disagrees with the order in which the rows "
        f"are read. To order them by it, give `columns: {{{clock.role}: {name}}}` or --column "
        f"{clock.role}={name}, and an episode column if episodes are interleaved."
    )


def _notes_on_skips(order: Order, clock: Clock) -> Iterator[str]:
    """Yield a note if a step counter skips values inside an episode."""
    values, inside = order.values(clock), order.same & ~order.ends[:-1]
    if (inside & (np.diff(values) > 1.5 * _stride(values, inside))).any():
        yield (
            f"The column '{clock.name}' skips steps. If rows are missing there, the row before a "
            "gap is given the wrong next observation: log next_obs to avoid that."
        )


def _unordered(order: Order, clock: Clock, position: int, problem: str) -> Unordered:
    """Return the error for a `problem` of a clock, with the row at `position` as its location."""
    where = order.log.origin.of(order.rows[position])
    return Unordered(f"{where}: the column '{clock.name}' {problem}. {_how_to_ignore(clock)}")


def _how_to_ignore(clock: Clock) -> str:
    setting = f"`columns: {{{clock.role}: null}}` or --column '{clock.role}='"
    return f"If it is not {ROLES[clock.role]}, give {setting}."
