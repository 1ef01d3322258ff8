"""An experiment, checked and expanded into its trials. Nothing here starts Ray or writes a file."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from rayirl.core.inputs import DEMOS
from rayirl.core.params import AlgorithmParams
from rayirl.core.trial import Evaluation, Trial
from rayirl.envs.checks import check_env, usable
from rayirl.envs.encoding import Encoding
from rayirl.envs.learnt_reward import Relabelled
from rayirl.envs.origins import located
from rayirl.envs.spec import EnvSpec
from rayirl.errors import EnvError, InputError, under
from rayirl.io.fs import StoragePath, parse_path
from rayirl.service.containment import watching
from rayirl.service.experiments import rules, search_space
from rayirl.service.experiments.experiment import (
    MAX_TRIALS,
    Experiment,
    redacted,
)
from rayirl.service.experiments.placement import check_uses
from rayirl.service.experiments.rules import algorithm_of
from rayirl.service.experiments.search_space import Axis, Point
from rayirl.service.experiments.secrets import Withheld, hide, secret_values
from rayirl.service.experiments.source import Source
from rayirl.service.privacy import environment
from rayirl.service.records.record import SweepRecord, Writers, home
from rayirl.service.running.inputs import Inputs

INPUTS = ("demos", "reward_from")
MAX_ENVS_PLAYED = 100
"""Of a sweep's distinct envs, before it starts. Each trial checks its own too."""


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    trials: list[Trial]
    folder: StoragePath
    notes: list[str]
    inputs: Writers
    memory: int = 0
    """The bytes of its largest replay buffer."""
    withheld: Withheld = field(default_factory=Withheld)

    def create(self, folder: StoragePath | None = None) -> SweepRecord:
        """Write the sweep's record, in its own folder or another."""
        where = folder or self.folder
        return SweepRecord.create(where, self.experiment, self.trials, self.inputs, self.withheld)


def make_plan(source: Source) -> Plan:
    with source.locating():
        rules.check_no_stray_param(source.data)
        experiment = Experiment.parse({"name": source.default_name} | source.data)
        rules.check_needs(experiment)
        rules.check_searcher(experiment.tune)
        runtime = experiment.runtime.rooted(source.folder)
        tune = rules.with_ranking(experiment)
        experiment = experiment.model_copy(update={"tune": tune, "runtime": runtime})
        with under("storage"):
            storage = (
                parse_path(experiment.storage, source.folder) if experiment.storage else home()
            )
        planner = _Planner(experiment, source.folder, storage / experiment.name)
        with environment(runtime.variables()), watching_checks(experiment):
            trials = planner.trials()
        check_uses(experiment.resources, [algorithm_of(name) for name in experiment.algorithm])
    notes = planner.inputs.notes + planner.notes + runtime.notes()
    inputs, withheld = planner.inputs.writers, Withheld.of(runtime, source.file)
    return Plan(experiment, trials, planner.sweep, notes, inputs, planner.memory, withheld)


@contextmanager
def watching_checks(experiment: Experiment) -> Iterator[None]:
    """Hold the env to the limits of a trial, and keep secrets out of the errors that it causes."""
    try:
        with watching(experiment.tune.stall_seconds, experiment.stop.seconds):
            yield
    except InputError as error:
        secrets = secret_values(experiment.runtime.env_vars, os.environ)
        if (hidden := hide(error.message, secrets)) != error.message:
            raise InputError(hidden, error.key) from None
        raise


class _Planner:
    def __init__(self, experiment: Experiment, folder: Path, sweep: StoragePath) -> None:
        self.experiment, self.folder, self.sweep = experiment, folder, sweep
        self.notes: list[str] = []
        self.memory = 0
        self.inputs = Inputs(folder)
        self._probe = cache(self._probe_env)

    def trials(self) -> list[Trial]:
        experiment = self.experiment
        for axis in search_space.find_axes(
            experiment.evaluation.env_config, ("evaluation", "env_config")
        ):
            raise InputError("evaluation cannot be swept: give one value.", axis.key)
        axes = {name: self._axes(name) for name in experiment.algorithm}
        count = len(experiment.seeds) * sum(map(self._most_points, axes.values()))
        if count > MAX_TRIALS:
            raise InputError(
                f"this makes {count:,} trials, and the limit is {MAX_TRIALS:,}. Use a smaller "
                "grid, fewer seeds, or random draws with tune.num_samples.",
                next((axis.key for each in axes.values() for axis in each), ("seeds",)),
            )
        samples = experiment.tune.num_samples
        if experiment.tune.searcher:
            samples = rules.first_draws([axis for each in axes.values() for axis in each], samples)
            more = experiment.tune.num_samples - samples
            self.notes.append(f"After {samples} random draws, Optuna proposes {more} more.")
        found: dict[str, Trial] = {}
        for name, each in axes.items():
            for point in search_space.extremes(each):
                self._params(name, search_space.fill(self._settings(name), point)["params"])
                if experiment.tune.searcher:  # What it proposes later meets no env.
                    self._trial(name, point)
            for point in search_space.points(each, samples):
                trial = self._trial(name, point)
                found.setdefault(trial.id, trial)
        if len(found) * len(experiment.seeds) < count and not experiment.tune.searcher:
            self.notes.append(
                f"Only {len(found)} of the configurations differ; each runs once per seed."
            )
        if experiment.tune.num_samples > 1 and all(
            a.kind == "grid" for e in axes.values() for a in e
        ):
            self.notes.append("tune.num_samples has no effect, since nothing is drawn at random.")
        return [trial.with_seed(seed) for trial in found.values() for seed in experiment.seeds]

    def _settings(self, name: str) -> dict[str, Any]:
        """What may hold a search space."""
        experiment = self.experiment
        shared = experiment.model_dump(include={"env", "env_config", "wrappers", "reward_from"})
        shared["demos"] = experiment.demos if algorithm_of(name).data == DEMOS else None
        return shared | {"params": experiment.given(name)}

    def _axes(self, name: str) -> list[Axis]:
        with self._blaming(name):
            axes = list(search_space.find_axes(self._settings(name)))
            for axis in axes if self.experiment.tune.searcher else ():
                rules.check_for_optuna(axis, algorithm_of(name))
        return axes

    def _most_points(self, axes: list[Axis]) -> int:
        drawn = any(axis.kind != "grid" for axis in axes)
        return search_space.grid_size(axes) * (self.experiment.tune.num_samples if drawn else 1)

    def _trial(self, name: str, point: Point) -> Trial:
        experiment, stop = self.experiment, self.experiment.stop
        settings = search_space.fill(self._settings(name), point)
        given = settings["params"]
        env_spec: EnvSpec | None = None
        env: Any = None
        if experiment.env is not None:
            env_spec, env = self._probe(json.dumps(self._env_spec(settings).model_dump()))
        implied, reward = {}, None
        if settings["reward_from"] is not None:
            reward, learnt = self.inputs.reward(settings["reward_from"], env)
            implied["gamma"] = self._params(name, {"gamma": learnt.gamma} | given).gamma
            with self._blaming(name), under("params", "gamma"):
                env = Relabelled(env, learnt, implied["gamma"])
        with self._blaming(name):
            implied |= algorithm_of(name).params.defaults_for_env(env)
        implied |= self._params(name, implied | given).defaults_for_stop(stop)
        params = self._params(name, implied | given)
        if env_spec and params.names_modules():
            env_spec = env_spec.model_copy(update={"folder": str(self.folder)})
        self._check(params, env_spec, env)
        if env_spec and reward:
            env_spec = env_spec.model_copy(update={"reward": (reward, implied["gamma"])})

        swept = {"algorithm": name} if len(experiment.algorithm) > 1 else {}
        swept |= search_space.named(point)
        return Trial(
            id="",
            config_id="",
            algorithm=name,
            env=env_spec,
            modules_from_sweep=self._from_sweep(env_spec.folder if env_spec else None),
            demos=self._data(settings, params, env),
            inputs=redacted({key: settings[key] for key in INPUTS if settings[key]}),
            params={},
            seed=0,
            swept=redacted(swept),
            stop=stop,
            evaluation=Evaluation.parse(
                {"episodes": algorithm_of(name).episodes}
                | experiment.evaluation.model_dump(exclude_unset=True)
            ),
            resources=experiment.resources,
        ).configured(params, given)

    def _from_sweep(self, folder: str | None) -> str | None:
        is_local = folder and isinstance(self.sweep, Path)
        return os.path.relpath(str(folder), str(self.sweep)) if is_local else None

    def _check(self, params: AlgorithmParams, env_spec: EnvSpec | None, env: Any) -> None:
        name, where = params.algorithm, env_spec.id if env_spec else "a trial with no env"
        try:
            with self._blaming(name):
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

    def _data(self, settings: dict[str, Any], params: AlgorithmParams, env: Any) -> str | None:
        """Read and check any training data, and return the path of its copy in the sweep."""
        kind = algorithm_of(params.algorithm).data
        if kind is None or (given := kind.value_in(settings)) is None:
            return None
        with self._blaming(params.algorithm):
            path, data = self.inputs.data(kind, given, params, env)
            params.check_data(data, env, str(self.experiment.tune.metric))
        return path

    def _params(self, name: str, given: dict[str, Any]) -> Any:
        with self._blaming(name):
            return rules.parse_params(algorithm_of(name), given)

    @contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        """Point an error at the algorithm's own params, where that is what the user wrote."""
        try:
            yield
        except InputError as error:
            if error.key[:1] == ("params",) and set(error.key[1:2]) & set(
                self.experiment.algorithm[name]
            ):
                raise InputError(error.message, ("algorithm", name, *error.key[1:])) from None
            raise

    def _env_spec(self, settings: dict[str, Any]) -> EnvSpec:
        if not isinstance(settings["env"], str):
            raise InputError("give one Gymnasium id, or several as {grid: [a, b]}.", ("env",))
        wrappers = settings["wrappers"] or []
        if isinstance(wrappers, list):
            wrappers = [{each: {}} if isinstance(each, str) else each for each in wrappers]
            wrappers = [
                {name: options or {} for name, options in each.items()}
                if isinstance(each, dict)
                else each
                for each in wrappers
            ]
        own_code = ":" in settings["env"] or bool(wrappers)
        env_spec = {"id": settings["env"], "config": settings["env_config"], "wrappers": wrappers}
        env_spec["search_path"] = self.experiment.runtime.search_path()
        return EnvSpec.parse(env_spec | {"folder": str(self.folder) if own_code else None})

    def _probe_env(self, spec_json: str) -> tuple[EnvSpec, Any]:
        """The checked recipe, and its env, made and closed again, for its spaces and its spec."""
        env_spec = EnvSpec.parse(json.loads(spec_json))
        env_spec.check_portable()
        is_played = self._probe.cache_info().currsize < MAX_ENVS_PLAYED
        with _blamed_on("env"):
            env_spec = env_spec.with_statistics()
            env_spec, notes = usable(env_spec) if is_played else (env_spec, [])
            env = env_spec.make()
            env.close()
        if overrides := self.experiment.evaluation.env_config:
            try:
                check_same_spaces(env_spec.with_config(overrides), env)
                notes += check_env(env_spec.with_config(overrides)) if is_played else []
            except (InputError, EnvError) as error:
                message = getattr(error, "message", str(error))
                raise InputError(message, ("evaluation", "env_config")) from None
        self.notes += [note for note in dict.fromkeys(notes) if note not in self.notes]
        return env_spec, env


@contextmanager
def _blamed_on(key: str) -> Iterator[None]:
    """Put an env's faults down to a setting, unless they name one."""
    try:
        yield
    except (InputError, EnvError) as error:
        if getattr(error, "key", None):
            raise
        raise InputError(str(error), (key,)) from error
    except Exception as error:
        raise InputError(f"the env raised {located(error)}.", (key,)) from error


def check_same_spaces(env_spec: EnvSpec, env: Any) -> None:
    with env_spec.make() as other:
        same_observations = Encoding.of(other.observation_space) == Encoding.of(
            env.observation_space
        )
        if not same_observations or other.action_space != env.action_space:
            raise InputError(
                "this changes the env's spaces, so the trained model would not fit it."
            )
