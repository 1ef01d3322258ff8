"""Optuna's TPE proposes params, from how the configurations so far have placed."""

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

from rayirl.core.catalogue import find_algorithm
from rayirl.core.trial import Trial
from rayirl.errors import InputError
from rayirl.service.experiments import search_space
from rayirl.service.experiments.search_space import LISTS, Axis, Point
from rayirl.service.records.record import SweepRecord

TRIES = 10


class Proposer:
    """Each algorithm has a search of its own, so that all are tuned with equal effort."""

    def __init__(self, record: SweepRecord) -> None:
        self.record, experiment = record, record.experiment
        self.wanted: dict[str, int] = {}
        for name in experiment.algorithm if experiment.tune.searcher else ():
            possible = search_space.points(self._axes(name), experiment.tune.num_samples)
            self.wanted[name] = max(len(possible) - len(self._tried(name)), 0)

    @property
    def left(self) -> int:
        """The configurations that are still to come."""
        return sum(self.wanted.values())

    @property
    def trials_left(self) -> int:
        return self.left and self.left * len(self.record.envs()) * len(self.record.experiment.seeds)

    def propose(self, ranks: Mapping[str, int]) -> list[Trial]:
        """The trials of a new configuration. Those with no place yet count as running."""
        name, experiment = max(self.wanted, key=self.wanted.__getitem__), self.record.experiment
        axes, tried = self._axes(name), self._tried(name)
        trials = (each.stored for each in self.record.trials.values())
        first = next(iter(tried))
        models = [t for t in trials if t.config_id == first and t.seed == tried[first].seed]
        # Where few values are left, TPE repeats itself: random draws then find the rest.
        drawn = search_space.points(axes, experiment.tune.num_samples)
        for point in chain(_suggestions(axes, tried, ranks), drawn):
            with suppress(InputError):  # Values that are each valid may not go together.
                made = [self._varied(model, point) for model in models]
                if made[0].config_id not in tried:
                    self.wanted[name] -= 1
                    return [trial.with_seed(seed) for trial in made for seed in experiment.seeds]
        self.wanted[name] = 0
        return []

    def _axes(self, name: str) -> list[Axis]:
        return list(search_space.find_axes(self.record.experiment.given(name), ("params",)))

    def _tried(self, name: str) -> dict[str, Trial]:
        trials = (each.stored for each in self.record.trials.values())
        return {trial.config_id: trial for trial in trials if trial.algorithm == name}

    def _varied(self, model: Trial, point: Point) -> Trial:
        given = search_space.fill(self.record.experiment.given(model.algorithm), point, ("params",))
        params: Any = find_algorithm(model.algorithm).params.parse(model.params | given)
        changes: dict[str, Any] = {"swept": model.swept | search_space.named(point)}
        if (env := model.env) and env.reward:
            changes["env"] = env.model_copy(update={"reward": (env.reward[0], params.gamma)})
        return model.model_copy(update=changes).configured(params, given)


def _suggestions(
    axes: list[Axis], tried: Mapping[str, Trial], ranks: Mapping[str, int]
) -> Iterator[Point]:
    """TPE uses only the order of its values, so places serve for any metric, rung and env."""
    import optuna
    from optuna.trial import TrialState, create_trial

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(n_startup_trials=2, seed=len(tried), constant_liar=True)
    study, space = optuna.create_study(sampler=sampler), {a.name: _distribution(a) for a in axes}
    for config, trial in tried.items():
        params = {axis.name: _for_optuna(axis, trial.swept[axis.name]) for axis in axes}
        state = TrialState.COMPLETE if config in ranks else TrialState.RUNNING
        study.add_trial(
            create_trial(state=state, value=ranks.get(config), params=params, distributions=space)
        )
    for _ in range(TRIES):
        asked = study.ask(space).params
        yield {
            axis.key: axis.values[asked[axis.name]] if axis.kind in LISTS else asked[axis.name]
            for axis in axes
        }


def _distribution(axis: Axis) -> Any:
    from optuna import distributions

    if axis.kind in LISTS:  # By position, since an option may be a list.
        return distributions.CategoricalDistribution(range(len(axis.values)))
    low, high = axis.values
    if axis.kind == "randint":
        return distributions.IntDistribution(math.floor(low), math.floor(high) - 1)
    return distributions.FloatDistribution(low, high, log=axis.kind == "loguniform")


def _for_optuna(axis: Axis, value: Any) -> Any:
    return axis.values.index(value) if axis.kind in LISTS else value
