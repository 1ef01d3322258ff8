"""What `resume --set` may change: more seeds, and a later stop."""

import math
from collections.abc import Sequence

from rayirl.algorithms.catalogue import find_method
from rayirl.algorithms.trial import Trial
from rayirl.errors import InputError
from rayirl.service.experiment import MAX_TRIALS, Experiment
from rayirl.service.record import SweepRecord, TrialRecord
from rayirl.service.source import Source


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
        if len(record.trials) // len(old.seeds) * len(new.seeds) > MAX_TRIALS:
            raise InputError(f"a sweep has at most {MAX_TRIALS:,} trials.", ("seeds",))
        for name, limit in old.stop:
            if (getattr(new.stop, name) or math.inf) < (limit or math.inf):
                was = f"is {limit:g}" if limit else "had no such limit"
                raise InputError(f"the stop can only be raised, and it {was}.", ("stop", name))
    return new


def extend(record: SweepRecord, experiment: Experiment) -> SweepRecord:
    """New trials are written before the manifest lists them."""
    if experiment == record.experiment:
        return record
    ids = []
    for first in (each.stored for each in record.trials.values()):
        for seed in experiment.seeds if first.seed == record.experiment.seeds[0] else ():
            ids.append((trial := first.with_seed(seed)).id)
            if trial.id not in record.trials:
                record.trial_record(trial.id).describe(trial)
    return record.revised(experiment, ids)


def reopen(record: SweepRecord) -> list[TrialRecord]:
    """The trials that have work left under the manifest's stop, now marked as pending."""
    stop, left = record.experiment.stop, []
    for each in record.trials.values():
        status, raised = each.status()["status"], each.stored.stop != stop
        if status == "finished" and (not raised or stop.reached(each.latest_metrics())):
            continue
        if status != "pending":
            each.set_status("pending")
        if raised:
            each.describe(_lengthened(each.stored, record.experiment))
        left.append(each)
    return left


def _lengthened(trial: Trial, experiment: Experiment) -> Trial:
    """Params that followed from the old stop, such as a schedule's length, follow the new one."""
    stop, given = experiment.stop, experiment.params | experiment.algorithm[trial.algorithm]
    following = find_method(trial.algorithm).params.budgeted(stop.env_steps, stop.iterations)
    params = trial.params | {key: value for key, value in following.items() if key not in given}
    return trial.model_copy(update={"stop": stop, "params": params})
