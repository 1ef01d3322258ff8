"""What `resume` has left to do, and what it may change: the seeds, the stop, the stall limit."""

import math
from collections.abc import Sequence

from rayirl.core.catalogue import find_algorithm
from rayirl.core.trial import Trial
from rayirl.errors import Damaged, InputError
from rayirl.service.experiments.experiment import MAX_TRIALS, Experiment
from rayirl.service.experiments.rules import check_searcher
from rayirl.service.experiments.source import Source
from rayirl.service.records.record import SweepRecord
from rayirl.service.records.results import ENDED
from rayirl.service.records.trial_record import TrialRecord
from rayirl.service.running.proposals import Proposer


def changed(record: SweepRecord, overrides: Sequence[str]) -> Experiment:
    """Return the sweep's experiment with `overrides`, or raise if `resume` cannot apply them."""
    old, source = record.experiment, Source.of(record.manifest["experiment"], overrides)
    with source.locating():
        new = Experiment.parse(source.data)
        before, after = (e.model_dump(exclude={"tune": {"stall_seconds"}}) for e in (old, new))
        for key in sorted((before.keys() | after.keys()) - {"seeds", "stop"}):
            if before.get(key) != after.get(key):
                raise InputError(
                    "a resumed sweep can only gain seeds or a later stop. For this change, run "
                    "the file again with --set name=...",
                    (key,),
                )
        if not set(old.seeds) <= set(new.seeds):
            both = list(dict.fromkeys(old.seeds + new.seeds))
            raise InputError(f"list the seeds that it has too: seeds={both}.", ("seeds",))
        if future := Proposer(record).trials_left:
            check_searcher(old.tune)
        if (len(record.trials) + future) // len(old.seeds) * len(new.seeds) > MAX_TRIALS:
            raise InputError(f"a sweep has at most {MAX_TRIALS:,} trials.", ("seeds",))
        for name, limit in old.stop:
            if (getattr(new.stop, name) or math.inf) < (limit or math.inf):
                was = f"is {limit:g}" if limit else "had no such limit"
                raise InputError(f"the stop can only be raised, and it {was}.", ("stop", name))
        statuses = map(_status, record.trials.values())
        if new.stop != old.stop and old.tune.adapts and not set(statuses) <= set(ENDED):
            message = "its search has scored trials under this stop. Resume it as it is first."
            raise InputError(message, ("stop",))
    return new


def extend(record: SweepRecord, experiment: Experiment) -> SweepRecord:
    """Record the changed experiment, and add its new seeds to the configurations not pruned.

    The new trials are written before the manifest lists them, so a crash leaves a valid record.
    """
    if experiment == record.experiment:
        return record
    groups: dict[str, list[str]] = {}
    pruned = _pruned_configs(record)
    for each in record.trials.values():
        trial = each.stored
        if (group := trial.with_seed(0).id) not in groups:
            seeded = [trial.with_seed(seed) for seed in experiment.seeds]
            kept = [t for t in seeded if t.id in record.trials or t.config_id not in pruned]
            for added in (t for t in kept if t.id not in record.trials):
                record.trial_record(added.id).describe(added)
            groups[group] = [t.id for t in kept]
    return record.revised(experiment, [id for ids in groups.values() for id in ids])


def has_work(record: SweepRecord, experiment: Experiment) -> bool:
    """Return whether resuming the sweep as `experiment` would change it or run any trial."""
    return bool(experiment != record.experiment or _unfinished(record) or Proposer(record).left)


def reopen(record: SweepRecord) -> list[TrialRecord]:
    """Mark the unfinished trials as pending, give them the manifest's stop, and return them."""
    left = _unfinished(record)
    for each in left:
        if _status(each) == "finished" and each.has_intact_result():
            each.keep_result()
        if _status(each) != "pending":
            each.set_status("pending")
        if each.stored.stop != record.experiment.stop:
            each.describe(_with_stop(each.stored, record.experiment))
    return left


def _unfinished(record: SweepRecord) -> list[TrialRecord]:
    """Return the trials that have work left under the manifest's stop, or a damaged result."""
    pruned, stop = _pruned_configs(record), record.experiment.stop

    def is_unfinished(trial: TrialRecord) -> bool:
        match _status(trial):
            case "finished":
                is_short = trial.stored.stop != stop and not stop.reached(trial.latest_metrics())
                return is_short or not trial.has_intact_result()
            case "failed":
                return trial.stored.config_id not in pruned
            case status:
                return status != "pruned"

    return list(filter(is_unfinished, record.trials.values()))


def _pruned_configs(record: SweepRecord) -> set[str]:
    trials = record.trials.values() if record.experiment.tune.scheduler else ()
    return {each.stored.config_id for each in trials if _status(each) == "pruned"}


def _status(trial: TrialRecord) -> str:
    try:
        return str(trial.status()["status"])
    except Damaged:
        return "damaged"


def _with_stop(trial: Trial, experiment: Experiment) -> Trial:
    """Return the trial with the experiment's stop, and the params that follow from that stop.

    For example, the length of a schedule grows with the stop, unless the user has set it.
    """
    stop, given = experiment.stop, experiment.params_for(trial.algorithm)
    defaults = find_algorithm(trial.algorithm).params.parse(trial.params).defaults_for_stop(stop)
    params = trial.params | {key: value for key, value in defaults.items() if key not in given}
    return trial.model_copy(update={"stop": stop, "params": params})
