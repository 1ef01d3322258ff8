"""Checks that span several keys of an experiment, and defaults that depend on other keys."""

from importlib.util import find_spec
from typing import Any

from rayirl.core.catalogue import ALGORITHMS, AlgorithmSpec
from rayirl.core.inputs import DEMOS
from rayirl.core.params import AlgorithmParams
from rayirl.core.trial import Evaluation
from rayirl.envs.info import PREFIX, SUCCESS, default_reduction
from rayirl.errors import InputError, suggest, under
from rayirl.service.experiments.experiment import Experiment, Tune
from rayirl.service.experiments.search_space import Axis, find_axes

MAX_STARTUP_SAMPLES = 10
NEED_AN_ENV = ("eval/return_mean", "eval/return_std", "eval/length_mean")


def check_no_stray_param(data: dict[str, Any]) -> None:
    """Refuse a param that stands at the top level of the file, before the file is validated."""
    named = [each for name, each in ALGORITHMS.items() if name in str(data.get("algorithm"))]
    for key in sorted(data.keys() - Experiment.model_fields.keys()):
        if any(key in spec.params.model_fields for spec in named):
            raise InputError(f"this belongs under params, as params.{key}.", (key,))


def parse_params(spec: AlgorithmSpec, given: dict[str, Any]) -> AlgorithmParams:
    """Validate an algorithm's params. Errors have hints for the two most common mistakes.

    These are a param of another algorithm, and a list where a grid was meant.
    """
    name = spec.params.algorithm
    for key in () if spec.plug_in else sorted(given.keys() - spec.params.model_fields.keys()):
        if owners := [n for n, each in ALGORITHMS.items() if key in each.params.model_fields]:
            near = suggest(key, spec.params.model_fields, most=0)
            raise InputError(
                f"{name} has no such param; {owners[0]} has. {near}{' ' if near else ''}Among "
                f"several, write algorithm: {{{owners[0]}: {{{key}: ...}}, {name}: {{}}}}",
                ("params", key),
            )
    try:
        return spec.params.parse(given)
    except InputError as error:
        is_list = len(error.key) == 1 and isinstance(given.get(str(error.key[0])), list)
        expects_scalar = error.message.startswith("should be")
        hint = " To try each, write {grid: [a, b]}." if is_list and expects_scalar else ""
        raise InputError(error.message + hint, ("params", *error.key)) from None


def check_inputs_and_stop(experiment: Experiment) -> None:
    """Check that the experiment gives each algorithm its inputs, and a stop that it can reach."""
    specs = experiment.specs
    if experiment.env is None:
        env_keys = {"env_config", "wrappers", "reward_from", "action_mask", "tasks"}
        uses_env = any(experiment.model_dump(include=env_keys).values())
        uses_env |= bool(experiment.evaluation.info or experiment.evaluation.video)
        if uses_env or any(spec.env == "required" for spec in specs.values()):
            raise InputError("this key is required.", ("env",))
    imitators = [name for name, spec in specs.items() if spec.data == DEMOS]
    # An algorithm that steps no env anyway can imitate the dataset itself.
    lacking = [
        name
        for name in imitators
        if experiment.dataset is None or "env_steps" not in specs[name].clocks
    ]
    _check_tasks(experiment, imitators)
    if lacking and experiment.demos is None and not experiment.tasks:
        message = f"{lacking[0]} learns from demonstrations. Add `demos: PATH`."
        raise InputError(message, ("algorithm",))
    if experiment.demos is not None and not imitators:
        message = f"{next(iter(specs))} takes none. Use dist_irl or bc, or remove this key."
        raise InputError(message, ("demos",))
    _check_expert(experiment)
    for name, spec in specs.items():
        if experiment.stop.updates and "updates" not in spec.clocks:
            message = f"{name} counts no gradient updates. Use env_steps or seconds."
            raise InputError(message, ("stop", "updates"))
        if experiment.stop.env_steps and "env_steps" not in spec.clocks:
            message = (
                f"on a dataset, {name} takes no env steps. Write {{updates: 20000}}, or seconds."
            )
            raise InputError(message, ("stop", "env_steps"))
    if experiment.dataset is not None and experiment.reward_from is not None:
        message = "a dataset brings its own rewards. To learn them, use dist_irl with `demos`."
        raise InputError(message, ("reward_from",))


def _check_expert(experiment: Experiment) -> None:
    askers = [name for name, spec in experiment.specs.items() if spec.needs_expert]
    if askers and experiment.expert is None:
        message = (
            f"{askers[0]} queries an expert. Add `expert: MODEL` or `expert: module:function`."
        )
        raise InputError(message, ("algorithm",))
    if experiment.expert is not None and not askers:
        message = f"{next(iter(experiment.specs))} takes none. Use dagger, or remove this key."
        raise InputError(message, ("expert",))


def _check_tasks(experiment: Experiment, imitators: list[str]) -> None:
    if not experiment.tasks:
        return
    if not imitators:
        message = f"{next(iter(experiment.specs))} takes none. Use dist_irl, or remove this key."
        raise InputError(message, ("tasks",))
    for key in experiment.model_dump(
        include={"demos", "dataset", "reward_from"}, exclude_none=True
    ):
        raise InputError("each of `tasks` has its own env and `demos`. Remove this key.", (key,))
    for number, task in enumerate(experiment.tasks):
        for axis in find_axes(task.model_dump()):
            raise InputError("tasks cannot be swept: give one value.", ("tasks", number, *axis.key))


def with_ranking(experiment: Experiment) -> Tune:
    """Return `tune` with its metric and mode filled in. Every algorithm must log that metric."""
    scores = [spec.scores for spec in experiment.specs.values()]
    shared = [metric for metric in scores[0] if all(metric in each for each in scores)]
    default = next((each for each in shared if experiment.env or each not in NEED_AN_ENV), None)
    if default is None:
        raise InputError("these share no score to rank by. Run them separately.", ("algorithm",))
    metric = experiment.tune.metric or default
    if metric.startswith(PREFIX) and all(NEED_AN_ENV[0] in each for each in scores):
        return _ranking_by_info(experiment, metric)
    if metric not in shared:
        known = shared + [PREFIX + key for key in experiment.evaluation.info]
        message = f"unknown metric '{metric}'. {suggest(metric, known)}"
        raise InputError(message, ("tune", "metric"))
    mode = experiment.tune.mode or scores[0][metric]
    return experiment.tune.model_copy(update={"metric": metric, "mode": mode})


def _ranking_by_info(experiment: Experiment, metric: str) -> Tune:
    tune = experiment.tune
    if not (mode := tune.mode or ("max" if metric == PREFIX + SUCCESS else None)):
        raise InputError(
            f"say whether {metric} is better high or low: max or min.", ("tune", "mode")
        )
    for name in experiment.algorithm if tune.scheduler else ():
        if NEED_AN_ENV[0] in experiment.specs[name].proxy_metrics:
            message = f"{name} logs {metric} only at its end. Remove tune.scheduler."
            raise InputError(message, ("tune", "metric"))
    return tune.model_copy(update={"mode": mode})


def evaluation_of(experiment: Experiment, episodes: int = 1) -> Evaluation:
    """Return a trial's `evaluation`: with `episodes` as a default, and any key that ranks it."""
    given = {"episodes": episodes} | experiment.evaluation.model_dump(exclude_unset=True)
    if (metric := str(experiment.tune.metric)).startswith(PREFIX):
        key = metric.removeprefix(PREFIX)
        given["info"] = {key: default_reduction(key)} | experiment.evaluation.info
    with under("evaluation"):
        return Evaluation.parse(given)


def check_searcher(tune: Tune) -> None:
    """Refuse a searcher whose package is not installed."""
    if tune.searcher and not find_spec(tune.searcher):
        message = "Optuna is an extra. In rayirl's folder: pip install '.[optuna]'"
        raise InputError(message, ("tune", "searcher"))


def startup_samples(axes: list[Axis], samples: int) -> int:
    """Return how many random configurations run before Optuna proposes any."""
    if all(axis.kind == "grid" for axis in axes):
        message = "Optuna has nothing to search. Give a param a range or a choice."
        raise InputError(message, ("tune", "searcher"))
    if samples < 3:
        message = "Optuna needs the number of configurations to try: 3 or more, such as 20."
        raise InputError(message, ("tune", "num_samples"))
    return min(max(samples // 3, 2), MAX_STARTUP_SAMPLES)


def check_for_optuna(axis: Axis, spec: AlgorithmSpec) -> None:
    """Refuse a search axis that Optuna cannot handle."""
    if axis.key[0] == "params" and axis.kind == "grid":
        message = "Optuna cannot take a grid. Write `choice` for `grid`, or remove tune.searcher."
        raise InputError(message, axis.key)
    names_files = spec.params.file_params.intersection(axis.key[1:2])
    if names_files or (axis.key[0] != "params" and (axis.key, axis.kind) != (("env",), "grid")):
        raise InputError(
            "Optuna searches params alone, on one env or a grid of them. Give one value here, or "
            "remove tune.searcher.",
            axis.key,
        )
