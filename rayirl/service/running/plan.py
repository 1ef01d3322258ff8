"""An experiment, checked and expanded into its trials. Nothing here starts Ray."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

from rayirl.core.catalogue import AlgorithmSpec
from rayirl.core.inputs import DEMOS, TrainingData
from rayirl.core.params import AlgorithmParams, Env
from rayirl.core.trial import Task, Trial
from rayirl.envs.learnt_reward import Relabelled
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError, under
from rayirl.io.fs import StoragePath, parse_path
from rayirl.service.experiments import entry_points, rules, search_space
from rayirl.service.experiments.experiment import MAX_TRIALS, Experiment, redacted
from rayirl.service.experiments.placement import check_resources_are_used, notes_on_unused
from rayirl.service.experiments.search_space import Axis, Point
from rayirl.service.experiments.secrets import Withheld
from rayirl.service.experiments.source import Source
from rayirl.service.records.record import SweepRecord, Writers, home
from rayirl.service.running import env_checks, video, warm_start
from rayirl.service.running.experts import checked_expert
from rayirl.service.running.inputs import SweepInputs
from rayirl.service.running.tasks import locating_in_task, task_settings

INPUTS = ("demos", "dataset", "tasks", "reward_from", "init_from", "expert")


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    trials: list[Trial]
    folder: StoragePath
    notes: list[str]
    inputs: Writers
    memory: int = 0
    """The bytes of replay buffer that the largest trial needs."""
    withheld: Withheld = field(default_factory=Withheld)

    def create(self, folder: StoragePath | None = None) -> SweepRecord:
        """Write the sweep's record, in its own folder or another."""
        where = folder or self.folder
        return SweepRecord.create(where, self.experiment, self.trials, self.inputs, self.withheld)


def make_plan(source: Source) -> Plan:
    """Check an experiment, with its envs and its data, and list its trials. No file is written."""
    with source.locating():
        rules.check_no_stray_param(source.data)
        experiment = Experiment.parse({"name": source.default_name} | source.data)
        names = entry_points.resolve(experiment.algorithm)
        algorithms = {name: experiment.algorithm[given] for name, given in names.items()}
        experiment = experiment.model_copy(update={"algorithm": algorithms})
        rules.check_inputs_and_stop(experiment)
        rules.check_searcher(experiment.tune)
        runtime = experiment.runtime.with_absolute_paths(source.folder)
        tune = rules.with_ranking(experiment)
        experiment = experiment.model_copy(update={"tune": tune, "runtime": runtime})
        with under("storage"):
            storage = parse_path(experiment.storage or home(), source.folder)
        planner = _Planner(experiment, source.folder, storage / experiment.name, names)
        with env_checks.like_a_trial(experiment, runtime):
            trials = planner.trials()
            planner.notes += video.notes_before(trials)
        specs = list(experiment.specs.values())
        check_resources_are_used(experiment.resources, specs)
        planner.notes += notes_on_unused(experiment.resources, specs)
    notes = list(dict.fromkeys(planner.inputs.notes + planner.notes + runtime.notes()))
    inputs, withheld = planner.inputs.writers, Withheld.of(runtime, source.file)
    return Plan(experiment, trials, planner.sweep, notes, inputs, planner.memory, withheld)


class _Planner:
    """Expands an experiment whose file is in `folder` into the trials of a sweep at `sweep`.

    `names` has each algorithm's name in the file, which may be that of an entry point.
    """

    def __init__(
        self, experiment: Experiment, folder: Path, sweep: StoragePath, names: dict[str, str]
    ) -> None:
        self.experiment, self.folder, self.sweep, self.names = experiment, folder, sweep, names
        self.specs = experiment.specs
        self.notes: list[str] = []
        self.memory = 0
        self.inputs = SweepInputs(folder)
        self._probe = cache(self._probe_env)

    def trials(self) -> list[Trial]:
        """Return a trial for each distinct point of the search space and each seed."""
        experiment, tune = self.experiment, self.experiment.tune
        overrides = experiment.evaluation.env_config
        for axis in search_space.find_axes(overrides, ("evaluation", "env_config")):
            raise InputError("evaluation cannot be swept: give one value.", axis.key)
        axes = {name: self._axes(name) for name in experiment.algorithm}
        all_axes = [axis for each in axes.values() for axis in each]
        count = len(experiment.seeds) * sum(map(self._max_points, axes.values()))
        if count > MAX_TRIALS:
            raise InputError(
                f"this makes {count:,} trials, and the limit is {MAX_TRIALS:,}. Use a smaller "
                "grid, fewer seeds, or random draws with tune.num_samples.",
                all_axes[0].key if all_axes else ("seeds",),
            )
        samples = tune.num_samples
        if tune.searcher:
            samples = rules.startup_samples(all_axes, samples)
            more = tune.num_samples - samples
            self.notes.append(f"After {samples} random draws, Optuna proposes {more} more.")
        found: dict[str, Trial] = {}
        for name, each in axes.items():
            with self._locating_errors(name):
                for point in search_space.extremes(each):
                    given = search_space.fill(self._settings(name), point)["params"]
                    rules.parse_params(self.specs[name], given)
                    if tune.searcher:  # Its later proposals are not checked against the env.
                        self._trial(name, point)
                for point in search_space.points(each, samples):
                    trial = self._trial(name, point)
                    found.setdefault(trial.id, trial)
        if len(found) * len(experiment.seeds) < count and not tune.searcher:
            self.notes.append(f"Only {len(found)} configurations differ; each runs once per seed.")
        if tune.num_samples > 1 and all(axis.kind == "grid" for axis in all_axes):
            self.notes.append("tune.num_samples has no effect, since nothing is drawn at random.")
        return [trial.with_seed(seed) for trial in found.values() for seed in experiment.seeds]

    def _settings(self, name: str) -> dict[str, Any]:
        """Return the settings of the algorithm `name` that may hold search spaces."""
        experiment = self.experiment
        swept = {"env", "env_config", "wrappers", "dataset", "reward_from", "init_from"}
        shared = experiment.model_dump(include=swept)
        shared["demos"] = experiment.demos if self.specs[name].data == DEMOS else None
        shared["expert"] = experiment.expert if self.specs[name].needs_expert else None
        return shared | {"params": experiment.params_for(name)}

    def _axes(self, name: str) -> list[Axis]:
        with self._locating_errors(name):
            axes = list(search_space.find_axes(self._settings(name)))
            for axis in axes if self.experiment.tune.searcher else ():
                rules.check_for_optuna(axis, self.specs[name])
        return axes

    def _max_points(self, axes: list[Axis]) -> int:
        """Count the points of a search space, including any that turn out to be equal."""
        is_random = any(axis.kind != "grid" for axis in axes)
        return search_space.grid_size(axes) * (self.experiment.tune.num_samples if is_random else 1)

    def _trial(self, name: str, point: Point) -> Trial:
        """Return the checked trial of the algorithm `name` at `point`, with seed 0.

        Params that are not given get their defaults from the learnt reward, the env, the model to
        start from and the stop.
        """
        experiment, spec = self.experiment, self.specs[name]
        settings = search_space.fill(self._settings(name), point)
        tasks = task_settings(experiment, settings)
        settings = (tasks[0] if tasks else settings) | {"tasks": experiment.model_dump()["tasks"]}
        given = settings["params"]
        parse: Any = partial(rules.parse_params, spec)
        env_spec: EnvSpec | None = None
        env: Any = None
        if experiment.env is not None:
            with locating_in_task(experiment, 0):
                env_spec, env = self._probe(json.dumps(self._env_spec(settings).model_dump()))
        defaults, reward_path = {}, None
        if settings["reward_from"] is not None:
            reward_path, reward = self.inputs.reward(settings["reward_from"], env)
            defaults["gamma"] = parse({"gamma": reward.gamma} | given).gamma
            with under("params", "gamma"):
                env = Relabelled(env, reward, defaults["gamma"])
        dataset_path, dataset, spaces = None, None, env
        if settings["dataset"] is not None:
            dataset_path, dataset = self.inputs.dataset(settings["dataset"], env, experiment.demos)
            spaces, given = env or dataset.content.spaces(), self._with_effect_offline(spec, given)
        defaults |= spec.params.defaults_for_env(spaces)
        if dataset:
            defaults |= spec.params.defaults_for_dataset(spaces) | spec.params.fixed_offline
        if parse(defaults | given).names_modules():
            if not env_spec:
                raise InputError("your own code in params needs an env, for its spaces.", ("env",))
            env_spec = env_spec.model_copy(update={"folder": str(self.folder)})
            env_spec.extend_import_path()
            defaults = parse(defaults | given).defaults_from_code(env_spec) | defaults
        model_path = None
        if settings["init_from"] is not None:
            model_path, model = self.inputs.model(settings["init_from"], parse(defaults | given))
            cold = parse(defaults | given)
            defaults |= warm_start.shared_params(model, spec.params)
            warm_start.check(model, parse(defaults | given), spaces)
            self.notes += warm_start.notes_on_changes(cold, parse(defaults | given))
            env_spec = env_spec and warm_start.with_model_statistics(env_spec, model)
        expert = None
        if env_spec and spec.needs_expert:
            expert, env_spec = checked_expert(settings["expert"], env_spec, self.inputs)
        defaults |= parse(defaults | given).defaults_for_stop(experiment.stop)
        params, evaluation = parse(defaults | given), rules.evaluation_of(experiment, spec.episodes)
        self._check(params, env_spec, env)
        if dataset:
            self._check_dataset(params, dataset, spaces)
        if env_spec and reward_path:
            env_spec = env_spec.model_copy(update={"reward": (reward_path, defaults["gamma"])})

        with locating_in_task(experiment, 0):
            demos = self._data(settings, params, spaces)
        swept = {"algorithm": self.names[name]} if len(experiment.algorithm) > 1 else {}
        modules = env_spec.folder if env_spec and isinstance(self.sweep, Path) else None
        return Trial(
            id="",
            config_id="",
            algorithm=name,
            env=env_spec,
            modules_from_sweep=modules and os.path.relpath(modules, str(self.sweep)),
            demos=demos,
            tasks=self._tasks(tasks, params, env_spec, env) if env_spec else [],
            dataset=dataset_path,
            init_from=model_path,
            expert=expert,
            inputs=redacted({key: settings[key] for key in INPUTS if settings[key]}),
            params={},
            seed=0,
            swept=redacted(swept | search_space.named(point)),
            stop=experiment.stop,
            evaluation=evaluation,
            resources=experiment.resources,
        ).configured(params, given)

    def _tasks(
        self, tasks: list[dict[str, Any]], params: AlgorithmParams, first_spec: EnvSpec, first: Env
    ) -> list[Task]:
        """Return the checked tasks, if there are several and the algorithm can learn from them."""
        if len(tasks) < 2:
            return []
        if not self.specs[params.algorithm].multitask:
            self.notes.append(f"{params.algorithm} trains on the first task alone.")
            return []
        params.check_tasks()
        checked = []
        for number, settings in enumerate(tasks):
            with locating_in_task(self.experiment, number):
                spec, env = self._probe(json.dumps(self._env_spec(settings).model_dump()))
                env_checks.check_same_spaces(first, env)
                # One reward reads all tasks' observations, so they must be normalised alike.
                spec = spec.model_copy(update={"statistics": first_spec.statistics})
                spec = spec.model_copy(update={"folder": spec.folder or first_spec.folder})
                checked.append(Task(env=spec, demos=str(self._data(settings, params, env))))
        return checked

    def _check(self, params: AlgorithmParams, env_spec: EnvSpec | None, env: Env) -> None:
        """Check that the algorithm can run on the env and log `tune.metric`. Update `memory`."""
        name, where = params.algorithm, env_spec.id if env_spec else "a trial with no env"
        try:
            if env_spec:
                params.check_trial(env_spec, env, self.experiment.resources.actors)
                copies = max(self.experiment.resources.learners, 1)
                self.memory = max(self.memory, copies * params.replay_bytes(env))
        except InputError as error:
            if error.key:
                raise
            raise InputError(f"{name} cannot run on {where}: {error}", ("env",)) from None
        if reason := params.why_not_logged(str(self.experiment.tune.metric), env):
            raise InputError(f"{where} cannot give it: {reason}.", ("tune", "metric"))

    def _with_effect_offline(self, spec: AlgorithmSpec, given: dict[str, Any]) -> dict[str, Any]:
        """Return the given params that have an effect with a dataset, and note the others."""
        if ignored := sorted(given.keys() & spec.params.fixed_offline.keys()):
            self.notes.append(f"With a dataset, these params have no effect: {', '.join(ignored)}.")
        return {name: value for name, value in given.items() if name not in ignored}

    def _check_dataset(self, params: AlgorithmParams, dataset: TrainingData, spaces: Env) -> None:
        """Check that the algorithm can learn from the dataset, whose spaces may be inferred."""
        try:
            params.check_spaces(spaces.observation_space, spaces.action_space)
        except InputError as error:
            raise InputError(
                error.message.replace("the env's", "the log's"), error.key or ("dataset",)
            ) from None
        params.check_dataset(dataset, str(self.experiment.tune.metric))

    def _data(self, settings: dict[str, Any], params: AlgorithmParams, env: Env) -> str | None:
        """Read and check any training data, and return the path of its copy in the sweep."""
        kind = self.specs[params.algorithm].data
        if kind is None or (given := kind.value_in(settings)) is None:
            return None
        path, data = self.inputs.data(kind, given, params, env)
        params.check_data(data, env, str(self.experiment.tune.metric))
        return path

    @contextmanager
    def _locating_errors(self, name: str) -> Iterator[None]:
        """Change an error's key from `params.X` to `algorithm.NAME.X`, if the user set X there."""
        try:
            yield
        except InputError as error:
            key = error.key
            if key[:1] == ("params",) and set(key[1:2]) & set(self.experiment.algorithm[name]):
                raise InputError(error.message, ("algorithm", self.names[name], *key[1:])) from None
            if key[:1] == ("params",) and set(key[1:2]) & set(self.experiment.params):
                raise InputError(error.message + self._advice_on_shared(error), key) from None
            raise

    def _advice_on_shared(self, error: InputError) -> str:
        """Return how to give a param to only some of several algorithms, unless the error says."""
        if len(self.names) == 1 or "algorithm: {" in error.message:
            return ""
        return " Every algorithm gets `params`: give one its own as algorithm: {NAME: {KEY: ...}}"

    def _env_spec(self, settings: dict[str, Any]) -> EnvSpec:
        if not isinstance(settings["env"], str):
            raise InputError("give one Gymnasium id, or several as {grid: [a, b]}.", ("env",))
        wrappers = settings["wrappers"] or []
        if isinstance(wrappers, list):
            wrappers = list(map(_with_options, wrappers))
        own_code = ":" in settings["env"] or bool(wrappers)
        env_spec = {"id": settings["env"], "config": settings["env_config"], "wrappers": wrappers}
        env_spec["search_path"] = self.experiment.runtime.search_path()
        env_spec["action_mask"] = self.experiment.action_mask
        return EnvSpec.parse(env_spec | {"folder": str(self.folder) if own_code else None})

    def _probe_env(self, spec_json: str) -> tuple[EnvSpec, Env]:
        """Check an env, and return its spec and a closed instance. `_probe` caches this."""
        step = self._probe.cache_info().currsize < env_checks.MAX_ENVS_CHECKED
        overrides = self.experiment.evaluation.env_config
        spec, env, notes = env_checks.probe(EnvSpec.parse(json.loads(spec_json)), overrides, step)
        self.notes += notes
        if step:
            evaluation = rules.evaluation_of(self.experiment)
            self.notes += env_checks.notes_on_info(spec.with_config(overrides), evaluation.info)
        return spec, env


def _with_options(wrapper: object) -> object:
    """Write a wrapper that was given without options as `{name: {}}`."""
    if isinstance(wrapper, dict):
        return {name: options or {} for name, options in wrapper.items()}
    return {wrapper: {}} if isinstance(wrapper, str) else wrapper
