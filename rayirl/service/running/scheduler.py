"""Decides which trial runs next, and how far. It is rebuilt from the record, and needs no Ray."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from rayirl.core.training import Metrics
from rayirl.report.ranking import MeanScore, RungScores, mean_score, ranks
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.rows import Row, curve, latest
from rayirl.service.records.trial_record import TrialRecord
from rayirl.service.running.halving import PRUNED, Halving
from rayirl.service.running.proposals import Proposer


@dataclass
class TrialUpdate:
    """What has happened to a trial since its last update.

    It travels through Tune as one object, since Tune keeps statistics of each number in a result.
    """

    metrics: Metrics = field(default_factory=dict)
    finishing: bool = False
    """The trial has reached its stop, and its final evaluation comes next."""
    ended: bool = False
    paused: bool = False
    pruned: bool = False
    began_at: int | None = None
    """In an attempt's first update, the env steps of the checkpoint that it started from."""
    notes: list[str] = field(default_factory=list)
    error: str | None = None
    halt: str | None = None
    """Why the record cannot be written, which ends the sweep."""

    @property
    def is_last(self) -> bool:
        """Whether the attempt that sent it is over."""
        return self.ended or self.paused or bool(self.halt)

    def followed_by(self, later: "TrialUpdate") -> "TrialUpdate":
        """Return one update that says what this one and a later one of the same attempt do."""
        metrics, notes = self.metrics | later.metrics, self.notes + later.notes
        return replace(later, metrics=metrics, notes=notes, began_at=self.began_at)


WorkItem = tuple[TrialRecord, float]
"""A trial to run, and the fraction of its stop at which it pauses."""
OnUpdate = Callable[[str, TrialUpdate], None]
"""Receives a trial's id and its update."""


class Scheduler:
    """Hands out a sweep's unfinished `trials`, with successive halving and Optuna if it has them.

    An executor takes work from `next`, and gives each of a running trial's updates to `receive`.
    """

    def __init__(
        self, record: SweepRecord, trials: Sequence[TrialRecord], on_update: OnUpdate
    ) -> None:
        self.record, self.tune, self.on_update = record, record.experiment.tune, on_update
        self.proposer = Proposer(record)
        self.queue: deque[WorkItem] = deque()
        self.dispatched: set[str] = set()
        """The ids of the trials that are queued or running."""
        self.waiting: dict[str, float] = {}
        """For each other unfinished trial, by id, the fraction of its stop that it has done."""
        self.configs: dict[str, list[TrialRecord]] = defaultdict(list)
        """The trials of each configuration."""
        for trial in record.trials.values():
            self.configs[trial.stored.config_id].append(trial)
        self.scores: RungScores = {config: [] for config in self.configs} | record.rung_scores()
        grace = self.tune.grace if self.tune.scheduler else 1
        self.halving = Halving(grace, self.tune.reduction, len(self.configs) + self.proposer.left)
        for trial in trials:
            self._add_waiting(trial)
        for config in self.configs if self.tune.adapts else ():
            self._score_rungs(config)
        self._dispatch()

    @property
    def is_over(self) -> bool:
        """Whether there will be no more work to hand out. Some trials may still be running."""
        return not (self.queue or self.proposer.left or (self.tune.scheduler and self.dispatched))

    def next(self) -> WorkItem | None:
        """Return the next trial to run, or None if there is none until more results arrive."""
        if not self.queue and self.proposer.left:
            self._propose()
        return self.queue.popleft() if self.queue else None

    def receive(self, trial_id: str, update: TrialUpdate) -> None:
        """Pass an update on. If the trial has ended or paused, queue or prune others to match."""
        self.on_update(trial_id, update)
        if not (update.ended or update.paused):
            return
        trial = self.record.trials[trial_id]
        self.dispatched.discard(trial_id)
        if update.paused:
            self._add_waiting(trial)
        config = trial.stored.config_id
        if self.tune.adapts and self.dispatched.isdisjoint(t.id for t in self.configs[config]):
            self._score_rungs(config)
            self._dispatch()

    def _add_waiting(self, trial: TrialRecord) -> None:
        metrics = trial.latest_metrics() if self.tune.scheduler else {}
        self.waiting[trial.id] = trial.stored.stop.fraction_done(metrics)

    def _propose(self) -> None:
        """Add the trials of a new configuration. Those that ended with no score rank last."""
        last_place = dict.fromkeys(self.configs.keys() - self._active(), len(self.scores))
        for trial in self.record.add(self.proposer.propose(last_place | ranks(self.scores))):
            self.configs[trial.stored.config_id].append(trial)
            self.scores[trial.stored.config_id] = []
            self._add_waiting(trial)
        self._dispatch()

    def _active(self) -> set[str]:
        """Return the configurations that have unfinished trials."""
        return {self.record.trials[id].stored.config_id for id in (*self.dispatched, *self.waiting)}

    def _dispatch(self) -> None:
        """Queue each waiting trial that may train further, and prune those that are eliminated."""
        targets = self.halving.targets(self.scores, self._active(), self.proposer.left)
        for id, done in list(self.waiting.items()):
            trial = self.record.trials[id]
            until = targets[trial.stored.config_id]
            if until == PRUNED:
                trial.set_status("pruned")
                self.on_update(id, TrialUpdate(ended=True, pruned=True))
            elif done < until or until == 1:
                self.queue.append((trial, until))
                self.dispatched.add(id)
            else:
                continue
            del self.waiting[id]

    def _score_rungs(self, config: str) -> None:
        """Record a configuration's score at each new rung that all its unfailed trials reached."""
        trials, scores = self.configs[config], self.scores[config]
        algorithm = trials[0].stored.algorithm
        for rung in self.halving.rungs[len(scores) :]:
            rows = {t.id: _rows_until(t, rung) for t in trials if t.status()["status"] != "failed"}
            if not rows or not all(rows.values()):
                return
            by_env = defaultdict(list)
            for trial in trials:
                by_env[trial.stored.env.id if trial.stored.env else ""].append(rows.get(trial.id))
            scores.append({env: self._score(by_env[env], algorithm, rung) for env in by_env})
            self.record.set_rung_scores(self.scores)

    def _score(self, seeds: list[list[Row] | None], algorithm: str, rung: float) -> MeanScore:
        """Score a configuration on one env, from each seed's rows, or None for a failed seed.

        At the last rung a seed's score is its last value. Before that, evaluations are short and
        noisy, so it is the mean of the later half of its values.
        """
        metric = str(self.tune.metric)
        if rung < 1:
            metric = self.record.experiment.specs[algorithm].proxy_metrics.get(metric, metric)
        if not all(metric in latest(rows) for rows in seeds if rows):
            return []
        curves = [[value for _, value in curve(rows, metric)] for rows in seeds if rows]
        scores = [each[-1] if rung == 1 else fmean(each[len(each) // 2 :]) for each in curves]
        return mean_score(scores, seeds.count(None), str(self.tune.mode))


def _rows_until(trial: TrialRecord, rung: float) -> list[Row]:
    """Return a trial's rows up to the first that reaches `rung`, or no rows if none does."""
    rows, stop = trial.rows(), trial.stored.stop
    reached = (n for n, row in enumerate(rows, 1) if stop.fraction_done(row["metrics"]) >= rung)
    return rows[: next(reached, 0)]
