"""Live progress on stderr: a bar per running trial on a terminal, plain lines elsewhere."""

import time
from typing import TYPE_CHECKING, Any, Self

import rich.progress
from rich.console import Console

from rayirl.core.catalogue import find_algorithm
from rayirl.core.training import Metrics
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.results import label

if TYPE_CHECKING:
    from rayirl.service.running.attempt import TrialUpdate

LINE_SECONDS = 15


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit, and with that end the sweep."""
        self.quiet = True


class Progress:
    def __init__(self, record: SweepRecord, left: int, to_come: int, quiet: bool) -> None:
        self.record, self.total, self.ended = record, left + to_come, 0
        self.count = len(record.trials) + to_come
        self.console = _Console(
            stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False
        )
        self.bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(bar_width=24),
            rich.progress.TextColumn("{task.fields[detail]}", markup=False),
            rich.progress.TimeElapsedColumn(),
            console=self.console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            disable=not self.console.is_terminal,
        )
        self.overall = self.bars.add_task(record.name, total=self.total, detail="starting Ray")
        self.running: dict[str, tuple[rich.progress.TaskID, Metrics]] = {}
        self.printed: dict[str, float] = {}
        self.paused: set[str] = set()

    def __enter__(self) -> Self:
        count = self.count
        some = f"{self.total} of " * (self.total < count)
        self.say(f"Running {some}{count} trial{'s' * (count > 1)} in {self.record.folder}")
        if self.console.is_terminal:
            self.bars.start()
        return self

    def __exit__(self, *exception: Any) -> None:
        if self.console.is_terminal:
            self.bars.stop()

    def say(self, message: str) -> None:
        self.console.print(message, soft_wrap=True)

    def update(self, trial_id: str, report: "TrialUpdate") -> None:
        record = self.record.trials[trial_id]
        trial, total = record.stored, self.total
        name = f"{label(trial.swept, trial.algorithm)} seed={trial.seed}"
        if trial_id not in self.running:
            self.running[trial_id] = self.bars.add_task(name, total=1, detail=""), {}
        bar, latest = self.running[trial_id]
        latest |= report.metrics
        for note in report.notes:
            self.say(f"{name}: {note}")
        if report.began_at and trial_id not in self.paused:
            self.say(f"{name} goes on from {report.began_at:,} env steps")
        detail = self._detail(latest, trial.algorithm)
        if report.ended:
            self.ended += 1
            self.bars.remove_task(self.running.pop(trial_id)[0])
            end = f"failed: {report.error}" if report.error else f"finished: {detail}"
            self.say(f"[{self.ended}/{total}] {name} {'pruned' if report.pruned else end}")
        elif report.paused:
            self.paused.add(trial_id)
            self.bars.remove_task(self.running.pop(trial_id)[0])
        else:
            share = min(trial.stop.fraction_done(latest), 1)
            detail += "; now the final evaluation" * report.finishing
            self.bars.update(bar, completed=share, detail=detail)
            due = self.printed.setdefault(trial_id, time.monotonic()) + LINE_SECONDS
            if not self.console.is_terminal and (report.finishing or time.monotonic() > due):
                self.printed[trial_id] = time.monotonic()
                self.say(f"{name} {share:.0%}: {detail}")
        self.bars.update(
            self.overall, completed=self.ended, detail=f"{self.ended} of {total} trials"
        )

    def _detail(self, metrics: Metrics, algorithm: str) -> str:
        # Some scores come only at the end: until then, show the next one that there is.
        scores = [str(self.record.experiment.tune.metric), *find_algorithm(algorithm).scores]
        metric = next((name for name in scores if name in metrics), "")
        score = f", {metric} {metrics[metric]:.4g}" if metric in metrics else ""
        clock = find_algorithm(algorithm).clocks[0]
        return f"{metrics.get(clock, 0):,} {clock.replace('_', ' ')}{score}"
