"""Whether the configuration in the lead has won."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from rayirl.report.ranking import Standing
from rayirl.report.statistics import welch

MIN_SEEDS = 3
LEVEL = 0.02
"""Below the 5% that is promised, since few seeds of skewed or two-peaked scores are not normal."""


@dataclass(frozen=True)
class Entrant:
    config_id: str
    label: str
    scores: np.ndarray
    """One per seed. Larger is better, here and in `standing`."""
    standing: float
    lost: int = 0
    """Seeds that ended with no score."""


@dataclass(frozen=True)
class Verdict:
    reason: str
    winner: str | None = None
    wants_seeds: bool = False


def ranked(entrants: Sequence[Entrant]) -> list[Entrant]:
    """Sort by the IQM rule, best first."""
    return sorted(
        entrants, key=lambda e: Standing(not e.lost, e.standing, fmean(e.scores)), reverse=True
    )


def judge(entrants: Sequence[Entrant], tried: int) -> Verdict:
    """The leader wins if it beats each rival in Welch's test at LEVEL / `tried`.

    A configuration that is not the best does so with at most that chance, and there are `tried`.
    """
    if not entrants:
        return Verdict("No winner: no configuration has a score.")
    leader, *others = ranked(entrants)
    rivals = [each for each in others if not each.lost or len(each.scores) >= MIN_SEEDS]
    if leader.lost:
        return Verdict("No winner: every configuration has seeds that failed or gave no score.")
    for each in others:
        if each.lost and len(each.scores) < MIN_SEEDS and each.scores.max() >= leader.scores.min():
            return Verdict(
                f"No winner: {each.label} did well where it did not fail. Mend that first."
            )
    if not rivals:
        return Verdict(f"No winner: {leader.label} has no rival with scores to compare.")
    seeds = min(len(each.scores) for each in (leader, *rivals))
    if seeds < MIN_SEEDS:
        return Verdict(
            f"No winner: {leader.label} leads, but with {seeds} seed{'s' * (seeds > 1)} that may "
            f"be luck. A test needs {MIN_SEEDS} or more.",
            wants_seeds=True,
        )
    doubts = [welch(leader.scores, rival.scores) for rival in rivals]
    doubt, nearest, level = max(doubts), rivals[np.argmax(doubts)], LEVEL / tried
    evidence = f"p = {doubt:.2g} against {nearest.label}; {tried} tried, so it takes {level:.2g}"
    if doubt <= level:
        return Verdict(f"Winner: {leader.label} ({evidence}).", leader.config_id)
    if np.ptp([*leader.scores, *nearest.scores]) == 0:
        tie = f"No winner: {leader.label} and {nearest.label} score the same on every seed."
        return Verdict(f"{tie} Another --metric may part them.", wants_seeds=True)
    lead = "leads" if leader.standing > nearest.standing else "is first"
    return Verdict(
        f"No winner: {leader.label} {lead}, but that may be luck ({evidence}).", wants_seeds=True
    )
