"""What `resume --set` may change: more seeds, and a later stop."""

import math
from collections.abc import Sequence

from rayirl.algorithms.catalogue import find_method
from rayirl.algorithms.trial import Trial
from rayirl.errors import InputError
from rayirl.service.experiments.experiment import MAX_TRIALS, Experiment
from rayirl.service.experiments.rules import check_searcher
from rayirl.service.experiments.source import Source
from rayirl.service.records.record import SweepRecord, TrialRecord
from rayirl.service.records.results import ENDED
from rayirl.service.running.proposals import Proposer


def changed(record: SweepRecord, overrides: Sequence[str]) -> Experiment:
    old, source = record.experiment, Source.of(record.manifest["experiment"], overrides)
    with source.locating():
        new = Experiment.parse(source.data)
        before, after = old.model_dump(), new.model_dump()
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
        to_come = Proposer(record).trials_left
        if to_come:
            check_searcher(old.tune)
        if (len(record.trials) + to_come) // len(old.seeds) * len(new.seeds) > MAX_TRIALS:
            raise InputError(f"a sweep has at most {MAX_TRIALS:,} trials.", ("seeds",))
        for name, limit in old.stop:
            if (getattr(new.stop, name) or math.inf) < (limit or math.inf):
                was = f"is {limit:g}" if limit else "had no such limit"
                raise InputError(f"the stop can only be raised, and it {was}.", ("stop", name))
        statuses = (each.status()["status"] for each in record.trials.values())
        if new.stop != old.stop and old.tune.adapts and not set(statuses) <= set(ENDED):
            message = "its search has judged trials under this stop. Resume it as it is first."
            raise InputError(message, ("stop",))
    return new


def extend(record: SweepRecord, experiment: Experiment) -> SweepRecord:
    """New trials are written before the manifest lists them."""
    if experiment == record.experiment:
        return record
    groups: dict[str, list[str]] = {}
    pruned = _pruned(record)
    for each in record.trials.values():
        trial = each.stored
        if (group := trial.with_seed(0).id) not in groups:
            seeded = [trial.with_seed(seed) for seed in experiment.seeds]
            kept = [t for t in seeded if t.id in record.trials or t.config_id not in pruned]
            for added in (t for t in kept if t.id not in record.trials):
                record.trial_record(added.id).describe(added)
            groups[group] = [t.id for t in kept]
    return record.revised(experiment, [id for ids in groups.values() for id in ids])


def has_work(record: SweepRecord) -> bool:
    return bool(_open(record) or Proposer(record).left)


def reopen(record: SweepRecord) -> list[TrialRecord]:
    """The trials that have work left under the manifest's stop, now marked as pending."""
    stop, left = record.experiment.stop, _open(record)
    for each in left:
        if each.status()["status"] != "pending":
            each.set_status("pending")
        if each.stored.stop != stop:
            each.describe(_lengthened(each.stored, record.experiment))
    return left


def _open(record: SweepRecord) -> list[TrialRecord]:
    stop, pruned = record.experiment.stop, _pruned(record)

    def is_open(trial: TrialRecord) -> bool:
        match trial.status()["status"]:
            case "finished":
                return trial.stored.stop != stop and not stop.reached(trial.latest_metrics())
            case "failed":
                return trial.stored.config_id not in pruned
            case status:
                return status != "pruned"

    return list(filter(is_open, record.trials.values()))


def _pruned(record: SweepRecord) -> set[str]:
    trials = record.trials.values() if record.experiment.tune.scheduler else ()
    return {each.stored.config_id for each in trials if each.status()["status"] == "pruned"}


def _lengthened(trial: Trial, experiment: Experiment) -> Trial:
    """Params that followed from the old stop, such as a schedule's length, follow the new one."""
    stop, given = experiment.stop, experiment.given(trial.algorithm)
    following = find_method(trial.algorithm).params.budgeted(stop.env_steps, stop.iterations)
    params = trial.params | {key: value for key, value in following.items() if key not in given}
    return trial.model_copy(update={"stop": stop, "params": params})
