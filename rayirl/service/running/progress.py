"""Live progress on stderr: a bar per running trial on a terminal, plain lines elsewhere."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from rayirl.core.training import Metrics
from rayirl.core.trial import Trial
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.results import trial_label
from rayirl.service.running.scheduler import TrialUpdate

LINE_SECONDS = 15
"""Where there is no terminal, the time between a trial's lines."""


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Stop printing. By default Rich exits, which would end the sweep."""
        self.quiet = True


class ProgressDisplay:
    """Shows `unfinished` trials of the record, and `future` ones that Optuna is yet to propose."""

    def __init__(self, record: SweepRecord, unfinished: int, future: int, quiet: bool) -> None:
        self.record, self.total, self.ended = record, unfinished + future, 0
        self.sweep_size = len(record.trials) + future
        self.out = _Console(stderr=True, quiet=quiet, markup=False, highlight=False, emoji=False)
        self.bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            TextColumn("{task.fields[detail]}", markup=False),
            TimeElapsedColumn(),
            console=self.out,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            disable=not self.out.is_terminal,
        )
        self.overall = self.bars.add_task(record.name, total=self.total, detail="starting Ray")
        self.running: dict[str, tuple[TaskID, Metrics]] = {}
        self.printed_at: dict[str, float] = defaultdict(time.monotonic)
        self.paused: set[str] = set()

    @contextmanager
    def showing(self) -> Iterator[None]:
        """Announce the sweep, and on a terminal show the bars for the length of the block."""
        part = f"{self.total} of " if self.total < self.sweep_size else ""
        trials = "trials" if self.sweep_size > 1 else "trial"
        work = f"Running {part}{self.sweep_size} {trials}"
        self.say(f"{work if self.total else 'No trial is left to run'} in {self.record.folder}")
        with self.bars if self.out.is_terminal else nullcontext():
            yield

    def say(self, message: str) -> None:
        self.out.print(message, soft_wrap=True)

    def update(self, trial_id: str, update: TrialUpdate) -> None:
        trial = self.record.trials[trial_id].stored
        name = trial_label(trial)
        if trial_id not in self.running:
            self.running[trial_id] = self.bars.add_task(name, total=1, detail=""), {}
        bar, latest = self.running[trial_id]
        latest |= update.metrics
        for note in update.notes:
            self.say(f"{name}: {note}")
        if update.began_at and trial_id not in self.paused:
            self.say(f"{name} continues from {update.began_at:,} {trial.spec.step_name}")
        detail = self._detail(trial, latest)
        if update.ended or update.paused:
            self.bars.remove_task(self.running.pop(trial_id)[0])
        if update.ended:
            self.ended += 1
            end = f"failed: {update.error}" if update.error else f"finished: {detail}"
            self.say(f"[{self.ended}/{self.total}] {name} {'pruned' if update.pruned else end}")
        elif update.paused:
            self.paused.add(trial_id)
        else:
            fraction = min(trial.stop.fraction_done(latest), 1)
            detail += "; now the final evaluation" if update.finishing else ""
            self.bars.update(bar, completed=fraction, detail=detail)
            is_due = update.finishing or time.monotonic() > self.printed_at[trial_id] + LINE_SECONDS
            if is_due and not self.out.is_terminal:
                self.printed_at[trial_id] = time.monotonic()
                self.say(f"{name} {fraction:.0%}: {detail}")
        overall = f"{self.ended} of {self.total} trials"
        self.bars.update(self.overall, completed=self.ended, detail=overall)

    def _detail(self, trial: Trial, metrics: Metrics) -> str:
        """Return the algorithm's first clock, any other clock that the stop limits, and a score.

        The score is `tune.metric`, or until that has been logged, the first of the others that has.
        """
        spec, limits = trial.spec, dict(trial.stop)
        clocks = [clock for clock in spec.clocks if clock == spec.clocks[0] or limits[clock]]
        counts = [f"{metrics.get(clock, 0):,} {clock.replace('_', ' ')}" for clock in clocks]
        names = [str(self.record.experiment.tune.metric), *spec.scores]
        scores = [f"{name} {metrics[name]:.4g}" for name in names if name in metrics]
        return ", ".join(counts + scores[:1])
