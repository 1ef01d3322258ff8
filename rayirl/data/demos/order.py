"""Putting the rows of one file in the order of its step counter or its time column."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from rayirl.data.demos.clocks import Clock
from rayirl.data.demos.log import FLAGS, Log
from rayirl.data.sheets.files import natural_order
from rayirl.errors import InputError

KINDS = {"step": "a step counter", "time": "a time"}


class Unordered(InputError):
    """A clock does not tell the order of the rows."""


@dataclass(frozen=True)
class Order:
    """An order of a file's N rows in which those of each episode id are together."""

    log: Log
    rows: np.ndarray
    """[N], the row of `log` at each place."""
    episode: np.ndarray
    """[N], the number of the id at each place."""
    restarts: np.ndarray
    """[N - 1]: whether a clock starts again at the next place, under the same id."""
    has_ids: bool
    """False where the file has no episode column, so that one id covers all its episodes."""
    notes: tuple[str, ...] = ()

    @classmethod
    def as_written(cls, log: Log, episode: np.ndarray, has_ids: bool) -> Self:
        rows = np.argsort(episode, kind="stable")
        return cls(log, rows, episode[rows], np.zeros(len(rows) - 1, bool), has_ids)

    @property
    def same(self) -> np.ndarray:
        """[N - 1]: whether the next place has the same id, and no clock restarts there."""
        return (np.diff(self.episode) == 0) & ~self.restarts

    @property
    def ends(self) -> np.ndarray:
        """[N]: whether the row at each place has an end flag, or no action."""
        return (self.log.flag(*FLAGS) | self.log.lacks_action())[self.rows]

    def values(self, clock: Clock, reading: int = 0) -> np.ndarray:
        """Return a clock at each place. A row with no action may repeat the step, or have none."""
        values, idle = clock.readings[reading][self.rows], self.log.lacks_action()[self.rows]
        if not idle.any():
            return values
        filled = np.where(idle, pd.Series(values).ffill(), values)
        return filled + 0.25 * idle * (clock.role == "step")

    def breaks(self) -> int:
        """Count the end flags and the jumps of next_obs that fall inside an episode."""
        return int(np.sum(self.same & (self.ends[:-1] | self.log[self.rows].jumps())))


def put_in_order(written: Order, clocks: Sequence[Clock]) -> Order:
    """Order the rows by the clocks that are trusted, with a note on any other that disagrees."""
    order, used = _first_that_works(written, clocks)
    if (order.rows != written.rows).any():
        if all(each.source != "stated" for each in used) and order.breaks() > written.breaks():
            order, used = written, []  # It counts down, as the steps that are left do.
        else:
            order = _oldest_episode_first(order, clocks)
    unused = [each for each in clocks if all(each is not other for other in used)]
    notes = [note for each in unused for note in _disagreement(order, each)]
    if used and used[-1].role == "step" and not order.log.next_obs:
        notes += _skips(order, used[-1])
    return replace(order, notes=(*order.notes, *notes))


def _first_that_works(written: Order, clocks: Sequence[Clock]) -> tuple[Order, list[Clock]]:
    """Order by the time and then the counter, or by one alone where that fails."""
    trusted = [each for each in clocks if each.source != "suspected"]
    step, time = ([each for each in trusted if each.role == role][:1] for role in KINDS)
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
                order = _by(order, clock, step[0] if clock is not attempt[-1] else None)
        except Unordered as error:
            errors[clock.role] = error
        else:
            return order, attempt
    for clock in step + time:
        if clock.role in errors and _must_fit(written, clock):
            raise errors[clock.role]
    return written, []


def _must_fit(order: Order, clock: Clock) -> bool:
    """Tell whether to refuse a log that `clock` cannot order. A phase of a recipe is no counter."""
    if clock.source == "stated":
        return True
    values = order.values(clock)
    changes = np.diff(values)[order.same] != 0
    return clock.role == "step" and not np.isnan(values).any() and changes.mean() >= 0.4


def _by(order: Order, clock: Clock, then: Clock | None) -> Order:
    """Order the rows of each id by `clock`, and cut them where it restarts."""
    readings = [order.values(clock, index) for index in range(len(clock.readings))]
    if (empty := np.isnan(readings[0])).any():
        raise _unordered(order, clock, int(empty.argmax()), "is empty. Fill it in")
    ties = None if then is None else order.values(then)
    (places, how), *others = (_places(order, clock, values, ties) for values in readings)
    if others and (differing := others[0][0] != places).any():
        raise _unordered(
            order,
            clock,
            int(differing.argmax()),
            "has dates that could be day first or month first, which order the rows differently. "
            "Write them as 2026-01-31",
        )
    order = replace(order, rows=order.rows[places])
    restarts = _falls(readings[0][places], order, clock)
    notes = [f"The rows were {how} by the column '{clock.name}'."] if how else []
    if (restarts & ~order.ends[:-1]).any():
        notes.append(f"A new episode starts wherever the column '{clock.name}' starts again.")
    if notes and clock.source != "stated":
        notes[-1] += f" If it is not {KINDS[clock.role]}, {_to_ignore(clock)}."
    return replace(order, restarts=restarts, notes=(*order.notes, *notes))


def _places(
    order: Order, clock: Clock, values: np.ndarray, ties: np.ndarray | None
) -> tuple[np.ndarray, str]:
    """Return the permutation that puts `values` in order within each id, and a word for it."""
    forward = np.arange(len(values))
    if not (falls := _falls(values, order, clock)).any():
        return forward, ""
    same = np.diff(order.episode) == 0
    backward = np.lexsort((-forward, order.episode))
    changes = np.diff(values)[same]
    is_backward = np.sum(changes < 0) > np.sum(changes > 0)
    places, how = (backward, "reversed") if is_backward else (forward, "")
    by_value = np.lexsort((forward if ties is None else ties, values, order.episode))
    repeats = same & (np.diff(values[by_value]) == 0)
    # A time that was only recognised may have been set back, as at the end of summer time.
    is_shuffled = clock.is_date and np.mean(changes < 0) >= 0.2
    may_sort = clock.role == "step" or clock.source == "stated" or is_shuffled
    if may_sort and not repeats.any() and (clock.is_date or order.has_ids):
        return by_value, "reversed" if (by_value == backward).all() else "sorted"
    falls, stride = _falls(values[places], order, clock), _stride(values[places], same)
    start = values.min() if clock.source == "stated" else min(values.min(), max(stride, 1))
    before, after = values[places][:-1] - start, values[places][1:] - start
    # A restart goes back to the start, or near it if an episode's first rows are missing.
    is_restart = (after <= stride / 2) | ((after <= 3 * stride) & (after < before / 2))
    wrong = falls & ~is_restart & ~order.ends[places][:-1]
    if not wrong.any():
        return places, how
    if may_sort and (ties is not None or not repeats.any()):
        return by_value, "sorted"
    remedy = (
        "Remove repeated rows, or name the columns that tell episodes apart, as in `columns: "
        "{episode: [env, run], time: ts, step: t}`"
    )
    raise _unordered(
        order,
        clock,
        places[wrong.argmax() + 1],
        f"is out of order, and cannot sort the rows, since its values repeat. {remedy}",
    )


def _falls(values: np.ndarray, order: Order, clock: Clock) -> np.ndarray:
    """[N - 1]: where `values` fail to go on under one id. Times may tie, and steps may not."""
    changes = np.diff(values)
    return (np.diff(order.episode) == 0) & (changes <= 0 if clock.role == "step" else changes < 0)


def _stride(values: np.ndarray, same: np.ndarray) -> float:
    """Return the usual rise from one row to the next."""
    changes = np.diff(values)[same]
    return float(np.quantile(changes[changes > 0], 0.5, method="lower")) if any(changes > 0) else 0


def _oldest_episode_first(order: Order, clocks: Sequence[Clock]) -> Order:
    """Order the ids by their first date, or else by name."""
    firsts = np.flatnonzero(np.diff(order.episode, prepend=-1))
    dates = [each for each in clocks if each.is_date and each.source != "suspected"]
    labels = order.log.origin.episode[order.rows[firsts]]
    keys = labels if labels.dtype.kind in "iu" else [tuple(natural_order(x)) for x in labels]
    ranks = pd.factorize(pd.Series(keys), sort=True)[0]
    starts = [order.values(each)[firsts] for each in dates[:1]]
    episode = np.argsort(np.lexsort((ranks, *starts)))[order.episode]
    places = np.argsort(episode, kind="stable")
    restarts = np.r_[order.restarts, False][places][:-1]
    return replace(order, rows=order.rows[places], episode=episode[places], restarts=restarts)


def _disagreement(order: Order, clock: Clock) -> Iterator[str]:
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
        f"{column} looks like {KINDS[clock.role]}, and disagrees with the order in which the rows "
        f"are read. To order them by it, give `columns: {{{clock.role}: {name}}}` or --column "
        f"{clock.role}={name}, and an episode column if episodes are interleaved."
    )


def _skips(order: Order, clock: Clock) -> Iterator[str]:
    values, inside = order.values(clock), order.same & ~order.ends[:-1]
    if (inside & (np.diff(values) > 1.5 * _stride(values, inside))).any():
        yield (
            f"The column '{clock.name}' skips steps. If rows are missing there, the row before a "
            "gap is given the wrong next observation: log next_obs to avoid that."
        )


def _unordered(order: Order, clock: Clock, place: int, fault: str) -> Unordered:
    where = order.log.origin.of(order.rows[place])
    return Unordered(
        f"{where}: the column '{clock.name}' {fault}. If it is not {KINDS[clock.role]}, "
        f"{_to_ignore(clock)}."
    )


def _to_ignore(clock: Clock) -> str:
    return f"give `columns: {{{clock.role}: null}}` or --column '{clock.role}='"
