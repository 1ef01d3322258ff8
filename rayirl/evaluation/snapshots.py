"""Which weights a trial exports: the final ones, unless an earlier snapshot is clearly better."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np

from rayirl.io.storage import Arrays

MAX_SNAPSHOTS = 3
STANDARD_ERRORS = 3
FIRST_STAGE, SECOND_STAGE = slice(30), slice(30, None)
"""The parts of one set of episodes on which snapshots are compared."""


class Snapshot(TypedDict):
    env_steps: int
    score: float
    weights: Arrays


def keep_best(snapshots: list[Snapshot]) -> list[Snapshot]:
    """Return the best few by score; among equals, the later ones."""
    best_last = sorted(snapshots, key=lambda each: (each["score"], each["env_steps"]))
    return best_last[::-1][:MAX_SNAPSHOTS]


def clearly_better(returns: np.ndarray, baseline: np.ndarray, max_abs_return: float) -> bool:
    """Return whether `returns` beat `baseline`, on the same seeds, by more than noise explains.

    The standard error knows nothing of a rare loss that none of the N episodes met. One as large
    as `max_abs_return` may still have a probability of 3 / N, so the lead must cover that too.
    """
    gaps = returns - baseline
    noise = STANDARD_ERRORS * gaps.std(ddof=1) / np.sqrt(len(gaps)) + 3 * max_abs_return / len(gaps)
    return bool(gaps.mean() > noise + 1e-9 * np.abs(baseline).mean())


def select_snapshot(
    final: Snapshot,
    earlier: list[Snapshot],
    play: Callable[[Arrays, slice], np.ndarray],
    max_abs_return: float = 0.0,
) -> Snapshot:
    """Choose the weights to export. `play` gives the returns of weights on a stage's episodes.

    The best of many noisy scores is biased upwards, so a snapshot's own score only qualifies it for
    the first stage. The second is played only if a snapshot leads, but not yet clearly.
    """
    if not earlier:
        return final
    final_returns = play(final["weights"], FIRST_STAGE)
    leader, best = final, final_returns
    for snapshot in earlier:
        if snapshot["score"] > best.mean():
            returns = play(snapshot["weights"], FIRST_STAGE)
            if returns.mean() > best.mean():
                leader, best = snapshot, returns
    if leader is not final and not clearly_better(best, final_returns, max_abs_return):
        best = np.append(best, play(leader["weights"], SECOND_STAGE))
        final_returns = np.append(final_returns, play(final["weights"], SECOND_STAGE))
    return leader if clearly_better(best, final_returns, max_abs_return) else final
