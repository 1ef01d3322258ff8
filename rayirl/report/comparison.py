"""Configurations side by side: on each env, and over all of them."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rayirl.report.groups import Group
from rayirl.report.ranking import Seeds, normalised
from rayirl.report.risk import CVAR_METRICS
from rayirl.report.statistics import Estimate, Sample, improvement, iqm_estimate
from rayirl.report.verdict import Entrant, Verdict, judge, ranked

UNENDED = {"pending", "running", "interrupted"}


@dataclass(frozen=True)
class Row:
    entrant: Entrant
    iqm: Estimate
    sample: Sample
    """Larger is better."""
    improvement: Estimate | None = None
    """The chance that a run of the leader beats one of this configuration."""


@dataclass(frozen=True)
class Contest:
    rows: list[Row]
    """The leader first."""
    verdict: Verdict


@dataclass
class Comparison:
    sweeps: list[str]
    metric: str
    mode: str
    groups: list[Group]
    curve_metric: str
    """`metric`, or what stands in for it during training."""
    notes: list[str] = field(default_factory=list)
    shows_cvar: bool = False

    @property
    def sign(self) -> int:
        return 1 if self.mode == "max" else -1

    @cached_property
    def envs(self) -> dict[str | None, list[Group]]:
        """The groups of each env, best first."""
        found: dict[str | None, list[Group]] = defaultdict(list)
        for group in self.groups:
            found[group.env].append(group)
        for groups in found.values():
            order = [each.config_id for each in ranked(self._entrants(groups))]
            places = {config: place for place, config in enumerate(order)}
            groups.sort(key=lambda group: places.get(group.config_id, len(places)))
        return dict(found)

    @cached_property
    def contests(self) -> dict[str | None, Contest]:
        found = {}
        for env, groups in self.envs.items():
            estimates = [group.iqm for group in groups if group.iqm]
            pairs = zip(self._entrants(groups), estimates, strict=True)
            rows = [Row(entrant, iqm, [entrant.scores]) for entrant, iqm in pairs]
            found[env] = self._contest(rows, groups)
        return found

    @cached_property
    def overall(self) -> Contest:
        """Over several envs the test takes each seed's mean, since a seed's runs may be alike."""
        if len(self.envs) == 1:
            return next(iter(self.contests.values()))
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
            rows.append(Row(Entrant(config, labels[config], means, iqm.value, lost), iqm, sample))
        if not rows and any(contest.rows for contest in self.contests.values()):
            return Contest(
                [], Verdict("No winner: no configuration has the same seeds on every env.")
            )
        return self._contest(rows, self.groups)

    @property
    def leader(self) -> str | None:
        return self.overall.rows[0].entrant.config_id if self.overall.rows else None

    @cached_property
    def trial_notes(self) -> dict[str, list[str]]:
        """Each note that a trial left, with its trials as SWEEP/TRIAL."""
        found = defaultdict(list)
        for run in (run for group in self.groups for run in group.runs):
            for note in run.notes:
                found[note].append(f"{run.sweep}/{run.id}")
        return dict(found)

    def records(self) -> list[dict[str, Any]]:
        """A row for each configuration and env, as JSON and CSV give them."""
        rows = {
            (row.entrant.config_id, env): row
            for env, contest in self.contests.items()
            for row in contest.rows
        }
        return [
            {
                key: getattr(group, key)
                for key in ("config_id", "env", "label", "algorithm", "swept")
            }
            | {"status": group.status, "seeds": len(group.scores), "lost": group.lost}
            | {"mean": float(group.scores.mean()) if group.iqm else None}
            | _estimates(rows.get((group.config_id, env)))
            | {"scores": group.scores.tolist()}
            | {name.removeprefix("eval/"): group.mean_of(name) for name in CVAR_METRICS}
            for env, groups in self.envs.items()
            for group in groups
        ]

    def to_dict(self) -> dict[str, Any]:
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
            "winners": {env or "": each.verdict.winner for env, each in self.contests.items()},
            "verdict": self.overall.verdict.reason,
            "notes": self.notes,
            "trial_notes": [{"note": n, "trials": ids} for n, ids in self.trial_notes.items()],
        }

    def _entrants(self, groups: list[Group]) -> list[Entrant]:
        return [
            Entrant(g.config_id, g.label, self.sign * g.scores, self.sign * g.iqm.value, g.lost)
            for g in groups
            if g.iqm
        ]

    def _contest(self, rows: list[Row], groups: list[Group]) -> Contest:
        by_id = {row.entrant.config_id: row for row in rows}
        rows = [by_id[each.config_id] for each in ranked([row.entrant for row in rows])]
        rows[1:] = [
            Row(row.entrant, row.iqm, row.sample, improvement(rows[0].sample, row.sample))
            for row in rows[1:]
        ]
        if any(run.status in UNENDED for group in groups for run in group.runs):
            return Contest(rows, Verdict("No winner yet: some trials have not ended."))
        tried = len({group.config_id for group in groups})
        return Contest(rows, judge([row.entrant for row in rows], tried))


def _estimates(row: Row | None) -> dict[str, float | None]:
    return {
        name + part: estimate[position] if (estimate := row and getattr(row, name)) else None
        for name in ("iqm", "improvement")
        for position, part in enumerate(("", "_low", "_high"))
    }
