"""The descriptions of a sweep's experiment and runs in MLflow, as Markdown."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from rayirl.report.ranking import with_direction
from rayirl.service.mirroring import saved_view
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.results import SweepResult, TrialResult

if TYPE_CHECKING:
    from rayirl.report.comparison import Comparison

MAX_LENGTH, MAX_PARAGRAPH, MAX_ROWS, MAX_ENVS = 5_000, 700, 5, 4
END = "*rayirl updates the text above this line. Add your own below it.*"


class SweepSummary(NamedTuple):
    """What the experiment and the parent run say about a sweep."""

    headline: str
    ranked_by: str
    details: Sequence[str] = ()
    """Paragraphs and lists of Markdown."""
    has_report: bool = False

    def brief(self, experiment_id: str, parent_id: str) -> list[str]:
        """Return the experiment's description. It is one paragraph, as MLflow folds any more."""
        text = f"{_text(self.headline)} The score is {_text(self.ranked_by)}. The trials are child "
        text += f"runs: [list them by score]({saved_view.link(experiment_id)})."
        if self.has_report:
            page = f"#/experiments/{experiment_id}/runs/{parent_id}/artifacts/report/report.html"
            text += f" [Open the report]({page})."
        return [text]

    def full(self, experiment_id: str, parent_id: str) -> list[str]:
        """Return the paragraphs of the parent run's description."""
        return [*self.brief(experiment_id, parent_id), *self.details]


def while_running(record: SweepRecord) -> SweepSummary:
    tune = record.experiment.tune
    return SweepSummary("The sweep is running.", with_direction(str(tune.metric), str(tune.mode)))


def without_report(result: SweepResult) -> SweepSummary:
    """Summarise a sweep that was interrupted, or that has a single trial."""
    ranked_by = with_direction(result.metric, result.mode)
    if result.status == "interrupted" or len(result.trials) != 1:
        finished = sum(trial.status == "finished" for trial in result.trials)
        headline = f"Interrupted: {finished} of {len(result.trials)} trials have finished."
        return SweepSummary(f"{headline} Continue it with rayirl resume.", ranked_by)
    (trial,) = result.trials
    return SweepSummary(f"Its one trial {_outcome(trial, result.metric)}", ranked_by)


def with_report(comparison: "Comparison") -> SweepSummary:
    """Summarise a sweep by its report: the verdict, and each env's leading configurations."""
    verdict, details = comparison.overall.verdict, []
    for env, leaderboard in list(comparison.leaderboards.items())[:MAX_ENVS]:
        if rows := leaderboard.rows[:MAX_ROWS]:
            where = f" on {_text(env)}" if env else ""
            lines = [f"1. {_text(row.entrant.label)}: **{row.iqm.value:,.6g}**" for row in rows]
            heading = f"The leading configurations{where}, by interquartile mean over seeds:"
            details.append("\n".join([heading, "", *lines]))
    if verdict.brief != verdict.reason:
        details.append(_text(verdict.reason))
    details += map(_text, comparison.notes)
    return SweepSummary(verdict.brief, comparison.ranked_by, details, has_report=True)


def of_trial(trial: TrialResult, metric: str, mode: str, run_id: str) -> list[str]:
    """Return the paragraphs that describe an ended trial's run."""
    outcome, ranked_by = _text(_outcome(trial, metric)), _text(with_direction(metric, mode))
    paragraphs = [f"This trial {outcome} The score is {ranked_by}."]
    if trial.status == "finished":
        paragraphs.append(
            "Its figures and its model are under Artifacts. To load the model: "
            f'`rayirl.load("runs:/{run_id}")`'
        )
    return paragraphs + [_text(note) for note in trial.notes]


def replacing(old: str, paragraphs: Sequence[str]) -> str:
    """Return a description with these paragraphs, followed by what the user wrote in the `old`.

    Our last paragraphs are left out where the two would not fit in a tag.
    """
    own = old.rpartition(END)[2].strip()
    for count in range(len(paragraphs), 0, -1):
        if len(text := "\n\n".join([*paragraphs[:count], END, own]).strip()) <= MAX_LENGTH:
            return text
    return old


def _outcome(trial: TrialResult, metric: str) -> str:
    """Return how a trial ended, as the predicate of a sentence."""
    if trial.status == "failed":
        return f"failed: {str(trial.error).rstrip('.')}."
    if trial.status != "finished":
        return f"was {trial.status}, so it has no final score."
    if metric not in trial.metrics:
        return "finished without a score."
    return f"scored {trial.metrics[metric]:,.6g}."


def _text(text: str) -> str:
    """Return text as one line of Markdown, with what would be markup as character references.

    MLflow's list of experiments shows the source, so harmless brackets and underscores are kept.
    """
    line = " ".join(text.split())
    line = line if len(line) <= MAX_PARAGRAPH else f"{line[:MAX_PARAGRAPH]}…"
    markup = r"[\\`*<>&|~$]|^#|(?<=\])[(:]|\b_|_\b"
    return re.sub(markup, lambda found: f"&#{ord(found[0])};", line)
