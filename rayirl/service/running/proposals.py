"""Proposes configurations with Optuna's TPE, from the ranks of those tried so far."""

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

MAX_SUGGESTIONS = 10


class Proposer:
    """Runs a separate search for each algorithm, so that all are tuned with equal effort."""

    def __init__(self, record: SweepRecord) -> None:
        self.record, experiment = record, record.experiment
        self.remaining: dict[str, int] = {}
        for name in experiment.algorithm if experiment.tune.searcher else ():
            possible = search_space.points(self._axes(name), experiment.tune.num_samples)
            self.remaining[name] = max(len(possible) - len(self._tried(name)), 0)

    @property
    def left(self) -> int:
        """The number of configurations that are yet to be proposed."""
        return sum(self.remaining.values())

    @property
    def trials_left(self) -> int:
        return self.left and self.left * len(self.record.envs()) * len(self.record.experiment.seeds)

    def propose(self, ranks: Mapping[str, int]) -> list[Trial]:
        """Return the trials of a new configuration, or none if the search space is exhausted.

        `ranks` gives each configuration's rank, with 0 as the best. One that it omits counts as
        still running.
        """
        name = max(self.remaining, key=self.remaining.__getitem__)
        experiment = self.record.experiment
        axes, tried = self._axes(name), self._tried(name)
        first, trials = next(iter(tried.values())), (t.stored for t in self.record.trials.values())
        templates = [t for t in trials if (t.config_id, t.seed) == (first.config_id, first.seed)]
        # When few values are left, TPE repeats itself, and random sampling finds the rest.
        random_points = search_space.points(axes, experiment.tune.num_samples)
        for point in chain(_suggestions(axes, tried, ranks), random_points):
            with suppress(InputError):  # Values that are each valid may be invalid together.
                made = [self._with_point(template, point) for template in templates]
                if made[0].config_id not in tried:
                    self.remaining[name] -= 1
                    return [trial.with_seed(seed) for trial in made for seed in experiment.seeds]
        self.remaining[name] = 0
        return []

    def _axes(self, name: str) -> list[Axis]:
        return list(search_space.find_axes(self.record.experiment.params_for(name), ("params",)))

    def _tried(self, name: str) -> dict[str, Trial]:
        """Return one trial of each of the algorithm's configurations, by configuration id."""
        trials = (each.stored for each in self.record.trials.values())
        return {trial.config_id: trial for trial in trials if trial.algorithm == name}

    def _with_point(self, template: Trial, point: Point) -> Trial:
        """Return a copy of `template` with the params of `point`."""
        space = self.record.experiment.params_for(template.algorithm)
        given = search_space.fill(space, point, ("params",))
        parse = find_algorithm(template.algorithm).params.parse
        schedule = parse(template.params | given).defaults_for_stop(template.stop)
        params: Any = parse(template.params | schedule | given)
        changes: dict[str, Any] = {"swept": template.swept | search_space.named(point)}
        if (env := template.env) and env.reward:
            changes["env"] = env.model_copy(update={"reward": (env.reward[0], params.gamma)})
        return template.model_copy(update=changes).configured(params, given)


def _suggestions(
    axes: list[Axis], tried: Mapping[str, Trial], ranks: Mapping[str, int]
) -> Iterator[Point]:
    """Yield TPE's suggestions.

    TPE uses only the order of its objective's values, so ranks serve for any metric, rung and env.
    """
    import optuna
    from optuna.trial import TrialState, create_trial

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(n_startup_trials=2, seed=len(tried), constant_liar=True)
    study, space = optuna.create_study(sampler=sampler), {a.name: _distribution(a) for a in axes}
    for config, trial in tried.items():
        params = {axis.name: _for_optuna(axis, trial.swept[axis.name]) for axis in axes}
        rank = ranks.get(config)
        state = TrialState.RUNNING if rank is None else TrialState.COMPLETE
        past = create_trial(state=state, value=rank, params=params, distributions=space)
        study.add_trial(past)
    for _ in range(MAX_SUGGESTIONS):
        asked = study.ask(space).params
        yield {a.key: a.values[asked[a.name]] if a.kind in LISTS else asked[a.name] for a in axes}


def _distribution(axis: Axis) -> Any:
    """Return the Optuna distribution of an axis."""
    from optuna import distributions

    if axis.kind in LISTS:  # By index, since an option may be a list.
        return distributions.CategoricalDistribution(range(len(axis.values)))
    low, high = axis.values
    if axis.kind == "randint":
        return distributions.IntDistribution(math.floor(low), math.floor(high) - 1)
    return distributions.FloatDistribution(low, high, log=axis.kind == "loguniform")


def _for_optuna(axis: Axis, value: Any) -> Any:
    return axis.values.index(value) if axis.kind in LISTS else value
