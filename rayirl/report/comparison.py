"""The comparison of configurations: on each env, and over all envs."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from rayirl.report.groups import Group
from rayirl.report.ranking import Seeds, normalised, with_direction
from rayirl.report.risk import CVAR_METRICS
from rayirl.report.statistics import Estimate, Sample, improvement, iqm_estimate
from rayirl.report.verdict import ConfigScores, Verdict, decide_winner


class Summary(NamedTuple):
    """A configuration's scores with their bootstrap estimates: one row of a leaderboard."""

    entrant: ConfigScores
    iqm: Estimate
    """The IQM and its interval, with the sign that the user sees."""
    sample: Sample
    """The scores on each env, signed so that larger is better."""
    improvement: Estimate | None = None
    """The probability that a run of the leader beats a run of this configuration."""


class Leaderboard(NamedTuple):
    """The configurations that have scores, best first, and the verdict on the first."""

    rows: list[Summary]
    verdict: Verdict


@dataclass
class Comparison:
    """The results of one or more sweeps, compared by one metric."""

    sweeps: list[str]
    metric: str
    mode: str
    groups: list[Group]
    curve_metric: str
    """The metric of the learning curves: `metric`, or its proxy during training."""
    notes: list[str] = field(default_factory=list)
    shows_cvar: bool = False

    @property
    def sign(self) -> int:
        """The factor that makes larger scores better."""
        return 1 if self.mode == "max" else -1

    @property
    def ranked_by(self) -> str:
        return with_direction(self.metric, self.mode)

    @cached_property
    def envs(self) -> dict[str | None, list[Group]]:
        """The groups of each env, best first. Those without scores come last."""
        envs: dict[str | None, list[Group]] = {group.env: [] for group in self.groups}
        keys = {g: self._row(g, g.iqm).entrant.sort_key() if g.iqm else () for g in self.groups}
        for group in sorted(self.groups, key=keys.__getitem__, reverse=True):
            envs[group.env].append(group)
        return envs

    @cached_property
    def leaderboards(self) -> dict[str | None, Leaderboard]:
        """The leaderboard of each env."""
        return {
            env: _leaderboard([self._row(g, g.iqm) for g in groups if g.iqm], groups)
            for env, groups in self.envs.items()
        }

    @cached_property
    def overall(self) -> Leaderboard:
        """The leaderboard of the only env, or of normalised scores over several.

        Over several envs the test takes each seed's mean, since runs of one seed may be correlated.
        """
        if len(self.envs) == 1:
            return next(iter(self.leaderboards.values()))
        results: dict[str, dict[str | None, Seeds]] = defaultdict(dict)
        for group in self.groups:
            scores = {seed: self.sign * score for seed, score in group.by_seed.items()}
            results[group.config_id][group.env] = Seeds(scores, lost=group.lost)
        rows, labels = [], {group.config_id: group.label for group in self.groups}
        for config, by_env in normalised(results).items():
            seeds = set.intersection(*map(set, by_env.values()))
            sample = [np.array(list(by_env[env].values())) for env in self.envs]
            means = np.mean([[each[seed] for seed in seeds] for each in by_env.values()], 0)
            iqm, lost = iqm_estimate(sample), sum(each.lost for each in results[config].values())
            entrant = ConfigScores(config, labels[config], means, iqm.value, lost)
            rows.append(Summary(entrant, iqm, sample))
        if not rows and any(group.iqm for group in self.groups):
            reason = "No winner: no configuration has the same seeds on every env."
            return Leaderboard([], Verdict(reason))
        return _leaderboard(rows, self.groups)

    @property
    def leader(self) -> str | None:
        """The `config_id` of the first configuration overall, whether or not it is a winner."""
        return self.overall.rows[0].entrant.config_id if self.overall.rows else None

    @cached_property
    def trial_notes(self) -> dict[str, list[str]]:
        """Each note that trials left, with those trials as SWEEP/TRIAL."""
        trials = defaultdict(list)
        for run in (run for group in self.groups for run in group.runs):
            for note in run.notes:
                trials[note].append(f"{run.sweep}/{run.id}")
        return dict(trials)

    def summary_of(self, group: Group) -> Summary | None:
        """Return a group's row of its env's leaderboard, or None if it has no scores."""
        summaries = self.leaderboards[group.env].rows
        return next((each for each in summaries if each.entrant.config_id == group.config_id), None)

    def records(self) -> list[dict[str, Any]]:
        """Return a record for each configuration and env, as in the JSON and the CSV."""
        return [
            {"config_id": group.config_id, "env": env, "label": group.label}
            | {"algorithm": group.algorithm, "swept": group.swept}
            | {"status": group.status, "seeds": len(group.scores), "lost": group.lost}
            | {"mean": float(group.scores.mean()) if group.iqm else None}
            | _estimates(self.summary_of(group))
            | {"scores": group.scores.tolist()}
            | {name.removeprefix("eval/"): group.mean_of(name) for name in CVAR_METRICS}
            for env, groups in self.envs.items()
            for group in groups
        ]

    def to_dict(self) -> dict[str, Any]:
        """Return the content of `rayirl report --json`."""
        overall = [
            {"config_id": row.entrant.config_id, "label": row.entrant.label} | _estimates(row)
            for row in (self.overall.rows if len(self.envs) > 1 else ())
        ]
        return {
            "sweeps": self.sweeps,
            "metric": self.metric,
            "mode": self.mode,
            "groups": self.records(),
            "overall": overall,
            "leader": self.leader,
            "winner": self.overall.verdict.winner,
            "winners": {env or "": each.verdict.winner for env, each in self.leaderboards.items()},
            "verdict": self.overall.verdict.reason,
            "notes": self.notes,
            "trial_notes": [{"note": n, "trials": ids} for n, ids in self.trial_notes.items()],
        }

    def _row(self, group: Group, iqm: Estimate) -> Summary:
        scores = self.sign * group.scores
        entrant = ConfigScores(
            group.config_id, group.label, scores, self.sign * iqm.value, group.lost
        )
        return Summary(entrant, iqm, [scores])


def _leaderboard(summaries: list[Summary], groups: list[Group]) -> Leaderboard:
    """Sort the summaries, compare each with the leader, and test it once all trials have ended."""
    rows = sorted(summaries, key=lambda row: row.entrant.sort_key(), reverse=True)
    rows[1:] = [r._replace(improvement=improvement(rows[0].sample, r.sample)) for r in rows[1:]]
    if any(run.status in ("pending", "running", "interrupted") for g in groups for run in g.runs):
        return Leaderboard(rows, Verdict("No winner yet: some trials have not ended."))
    tried = len({group.config_id for group in groups})
    return Leaderboard(rows, decide_winner([row.entrant for row in rows], tried))


def _estimates(row: Summary | None) -> dict[str, float | None]:
    """Return the IQM and the probability of improvement with their intervals, as flat fields."""
    return {
        name + suffix: estimate[index] if estimate else None
        for name, estimate in (("iqm", row and row.iqm), ("improvement", row and row.improvement))
        for index, suffix in enumerate(("", "_low", "_high"))
    }
