"""The significance test that decides whether the leading configuration is a winner."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from rayirl.report.ranking import IQMKey
from rayirl.report.statistics import welch

MIN_SEEDS = 3
ALPHA = 0.02
"""The significance level. It is below the documented 5% rate of false winners, since Welch's test
is too liberal on a few skewed or bimodal scores."""


@dataclass(frozen=True)
class ConfigScores:
    """The scores of one configuration, signed so that larger is better."""

    config_id: str
    label: str
    scores: np.ndarray
    """One per seed."""
    iqm: float
    lost: int = 0
    """The number of seeds that ended without a score."""

    def sort_key(self) -> IQMKey:
        return IQMKey(not self.lost, self.iqm, fmean(self.scores))


@dataclass(frozen=True)
class Verdict:
    """A sentence for the user, any winner's `config_id`, and whether more seeds could decide."""

    reason: str
    winner: str | None = None
    wants_seeds: bool = False

    @property
    def brief(self) -> str:
        """The reason without the test's p-value and level."""
        claim, has_test, _ = self.reason.rpartition(" (p = ")
        return f"{claim}." if has_test else self.reason


def decide_winner(entrants: Sequence[ConfigScores], tried: int) -> Verdict:
    """Name the IQM leader the winner if it beats every rival in Welch's test.

    The level is `ALPHA / tried`: a Bonferroni correction for the number of configurations tried,
    any of which could lead by luck.
    """
    if not entrants:
        return Verdict("No winner: no configuration has a score.")
    leader, *others = sorted(entrants, key=ConfigScores.sort_key, reverse=True)
    rivals = [each for each in others if not each.lost or len(each.scores) >= MIN_SEEDS]
    if leader.lost:
        return Verdict("No winner: every configuration has seeds that failed or gave no score.")
    for each in others:
        if each.lost and len(each.scores) < MIN_SEEDS and each.scores.max() >= leader.scores.min():
            return Verdict(f"No winner: {each.label} did well when it ran. Fix its failures first.")
    if not rivals:
        return Verdict(f"No winner: {leader.label} has no rival with scores to compare.")
    seeds = min(len(each.scores) for each in (leader, *rivals))
    if seeds < MIN_SEEDS:
        counted = "1 seed" if seeds == 1 else f"{seeds} seeds"
        reason = f"No winner: {leader.label} leads, but with {counted} that may be luck."
        return Verdict(f"{reason} A test needs {MIN_SEEDS} or more.", wants_seeds=True)
    p_values = [welch(leader.scores, rival.scores) for rival in rivals]
    p, nearest = max(p_values), rivals[np.argmax(p_values)]
    level = ALPHA / tried
    evidence = f"p = {p:.2g} against {nearest.label}; with {tried} tried, it needs {level:.2g}"
    if p <= level:
        return Verdict(f"Winner: {leader.label} ({evidence}).", leader.config_id)
    if np.ptp([*leader.scores, *nearest.scores]) == 0:
        tie = f"No winner: {leader.label} and {nearest.label} score the same on every seed."
        return Verdict(f"{tie} Another --metric may separate them.", wants_seeds=True)
    lead = "leads" if leader.iqm > nearest.iqm else "is first"
    reason = f"No winner: {leader.label} {lead}, but that may be luck ({evidence})."
    return Verdict(reason, wants_seeds=True)
