"""Configurations side by side: on each env, and over all of them."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rayirl.report.groups import Group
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
    def normalised(self) -> dict[str, dict[str | None, dict[int, float]]]:
        """By configuration, env and seed: 0 for the env's worst run, and 1 for its best."""
        found: dict[str, dict[str | None, dict[int, float]]] = defaultdict(dict)
        for env, groups in self.envs.items():
            every = self.sign * np.concatenate([group.scores for group in groups])
            worst, span = (every.min(), np.ptp(every) or 1) if len(every) else (0, 1)
            for group in filter(lambda group: group.iqm, groups):
                scaled = (self.sign * group.scores - worst) / span
                found[group.config_id][env] = dict(zip(group.by_seed, scaled.tolist(), strict=True))
        return dict(found)

    @cached_property
    def overall(self) -> Contest:
        """Over several envs the test takes each seed's mean, since a seed's runs may be alike."""
        if len(self.envs) == 1:
            return next(iter(self.contests.values()))
        rows, labels, lost = [], {}, defaultdict[str, int](int)
        for group in self.groups:
            labels[group.config_id] = group.label
            lost[group.config_id] += group.lost
        for config, by_env in self.normalised.items():
            seeds = set.intersection(*map(set, by_env.values()))
            if len(by_env) == len(self.envs) and seeds:
                sample = [np.array(list(scores.values())) for scores in by_env.values()]
                means = np.mean([[each[seed] for seed in seeds] for each in by_env.values()], 0)
                iqm = iqm_estimate(sample)
                entrant = Entrant(config, labels[config], means, iqm.value, lost[config])
                rows.append(Row(entrant, iqm, sample))
        if not rows and any(contest.rows for contest in self.contests.values()):
            return Contest(
                [], Verdict("No winner: no configuration has the same seeds on every env.")
            )
        return self._contest(rows, self.groups)

    @property
    def leader(self) -> str | None:
        return self.overall.rows[0].entrant.config_id if self.overall.rows else None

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
