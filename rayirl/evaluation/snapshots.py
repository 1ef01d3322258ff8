"""Which weights a trial exports: the final ones, unless earlier ones are clearly better."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rayirl.io.storage import Arrays

KEPT = 3
STANDARD_ERRORS = 3
HEAT, REST = slice(30), slice(30, None)

Snapshot = dict[str, Any]
"""`env_steps`, `score` and `weights`."""


def keep_best(snapshots: list[Snapshot]) -> list[Snapshot]:
    """The best few by score; among equals, the later."""
    return sorted(snapshots, key=lambda each: (each["score"], each["env_steps"]))[::-1][:KEPT]


def clearly_better(returns: np.ndarray, rival: np.ndarray, peak: float) -> bool:
    """Whether `returns` beat `rival`, episode for episode, by more than noise explains.

    The standard error knows nothing of a rare loss that none of the N episodes met. One as large
    as `peak` may still have a probability of 3 / N, so the lead must cover that too.
    """
    gaps = returns - rival
    noise = STANDARD_ERRORS * gaps.std(ddof=1) / np.sqrt(len(gaps)) + 3 * peak / len(gaps)
    return bool(gaps.mean() > noise + 1e-9 * np.abs(rival).mean())


def select_snapshot(
    final: Snapshot,
    earlier: list[Snapshot],
    play: Callable[[Arrays, slice], np.ndarray],
    peak: float = 0.0,
) -> Snapshot:
    """`play` gives the returns of some weights on a part of one set of fresh episodes.

    `peak` is the size of the largest return seen in training.

    A snapshot's own score only earns it a place in the heat: the best of many noisy scores
    flatters. The rest is played only if the heat's winner leads without having clearly won.
    """
    if not earlier:
        return final
    to_beat = play(final["weights"], HEAT)
    leader, best = final, to_beat
    for snapshot in earlier:
        if snapshot["score"] > best.mean():
            returns = play(snapshot["weights"], HEAT)
            if returns.mean() > best.mean():
                leader, best = snapshot, returns
    if leader is not final and not clearly_better(best, to_beat, peak):
        best = np.append(best, play(leader["weights"], REST))
        to_beat = np.append(to_beat, play(final["weights"], REST))
    return leader if clearly_better(best, to_beat, peak) else final
