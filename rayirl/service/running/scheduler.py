"""Which trial runs next, and how far. All of it is rebuilt from the record, and needs no Ray."""

from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from statistics import fmean

from rayirl.core.catalogue import find_algorithm
from rayirl.report.ranking import MeanScore, RungScores, mean_score, ranks
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.rows import Row, curve, latest
from rayirl.service.records.trial_record import TrialRecord
from rayirl.service.running.halving import PRUNED, Halving
from rayirl.service.running.proposals import Proposer

WorkItem = tuple[TrialRecord, float]
"""A trial, and the share of its stop at which it pauses."""


class Scheduler:
    def __init__(
        self, record: SweepRecord, left: Sequence[TrialRecord], on_pruned: Callable[[str], None]
    ) -> None:
        self.record, self.tune, self.on_pruned = record, record.experiment.tune, on_pruned
        self.proposer = Proposer(record)
        self.queue: deque[WorkItem] = deque()
        self.busy: set[str] = set()
        """Queued or running."""
        self.resting: dict[str, float] = {}
        """The other unfinished trials, each with the share of its stop that it has done."""
        self.members: dict[str, list[TrialRecord]] = defaultdict(list)
        for each in record.trials.values():
            self.members[each.stored.config_id].append(each)
        self.merits: RungScores = {config: [] for config in self.members} | record.merits()
        grace = self.tune.grace if self.tune.scheduler else 1
        self.halving = Halving(grace, self.tune.reduction, len(self.members) + self.proposer.left)
        for each in left:
            self._rest(each)
        for config in self.members if self.tune.adapts else ():
            self._judge(config)
        self._release()

    @property
    def is_over(self) -> bool:
        return not (self.queue or self.proposer.left or (self.tune.scheduler and self.busy))

    def next(self) -> WorkItem | None:
        """None while it waits for results."""
        if not self.queue and self.proposer.left:
            self._propose()
        return self.queue.popleft() if self.queue else None

    def stopped(self, trial: TrialRecord, paused: bool) -> None:
        self.busy.discard(trial.id)
        if paused:
            self._rest(trial)
        config = trial.stored.config_id
        if self.tune.adapts and not any(each.id in self.busy for each in self.members[config]):
            self._judge(config)
            self._release()

    def _rest(self, trial: TrialRecord) -> None:
        done = trial.latest_metrics() if self.tune.scheduler else {}
        self.resting[trial.id] = trial.stored.stop.fraction_done(done)

    def _propose(self) -> None:
        last = len(self.merits)
        active = self._active()
        standing = {config: last for config in self.members if config not in active}
        for each in self.record.add(self.proposer.propose(standing | ranks(self.merits))):
            self.members[each.stored.config_id].append(each)
            self.merits[each.stored.config_id] = []
            self._rest(each)
        self._release()

    def _active(self) -> set[str]:
        return {self.record.trials[id].stored.config_id for id in (*self.busy, *self.resting)}

    def _release(self) -> None:
        """Queue or prune the resting trials that need not wait any longer."""
        allowed = self.halving.allowances(self.merits, self._active(), self.proposer.left)
        for id, done in list(self.resting.items()):
            trial = self.record.trials[id]
            until = allowed[trial.stored.config_id]
            if until == PRUNED:
                trial.set_status("pruned")
                self.on_pruned(id)
            elif done < until or until == 1:
                self.queue.append((trial, until))
                self.busy.add(id)
            else:
                continue
            del self.resting[id]

    def _judge(self, config: str) -> None:
        """Record its merit at each rung that all its seeds have reached, but for failed ones."""
        members, merits = self.members[config], self.merits[config]
        for rung in self.halving.rungs[len(merits) :]:
            rows = {
                each.id: _rows_until(each, rung)
                for each in members
                if each.status()["status"] != "failed"
            }
            if not rows or not all(rows.values()):
                return
            by_env = defaultdict(list)
            for each in members:
                by_env[each.stored.env.id if each.stored.env else ""].append(rows.get(each.id))
            algorithm = members[0].stored.algorithm
            merits.append(
                {env: self._merit(seeds, algorithm, rung) for env, seeds in by_env.items()}
            )
            self.record.set_rung_scores(self.merits)

    def _merit(self, seeds: list[list[Row] | None], algorithm: str, rung: float) -> MeanScore:
        metric = str(self.tune.metric)
        if rung < 1:
            metric = find_algorithm(algorithm).proxy_metrics.get(metric, metric)
        if not all(metric in latest(rows) for rows in seeds if rows):
            return []
        curves = [[value for _, value in curve(rows, metric)] for rows in seeds if rows]
        # Evaluations on the way are short and noisy, so the later half of them are averaged.
        scores = [each[-1] if rung == 1 else fmean(each[len(each) // 2 :]) for each in curves]
        return mean_score(scores, seeds.count(None), str(self.tune.mode))


def _rows_until(trial: TrialRecord, rung: float) -> list[Row]:
    """None of them if it has not got to the rung."""
    rows, stop = trial.rows(), trial.stored.stop
    there = (n for n, row in enumerate(rows, 1) if stop.fraction_done(row["metrics"]) >= rung)
    return rows[: next(there, 0)]
