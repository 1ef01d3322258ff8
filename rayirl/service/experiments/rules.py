"""What the keys of an experiment must agree on, and the defaults that follow from others."""

from importlib.util import find_spec
from typing import Any

from rayirl.core.catalogue import ALGORITHMS, AlgorithmSpec, find_algorithm
from rayirl.core.inputs import DEMOS
from rayirl.core.params import AlgorithmParams
from rayirl.errors import InputError, suggest, under
from rayirl.service.experiments.experiment import Experiment, Tune
from rayirl.service.experiments.search_space import Axis

MAX_FIRST_DRAWS = 10


def algorithm_of(name: str) -> AlgorithmSpec:
    with under("algorithm"):
        return find_algorithm(name)


def check_no_stray_param(data: dict[str, Any]) -> None:
    named = [each for name, each in ALGORITHMS.items() if name in str(data.get("algorithm"))]
    for key in sorted(data.keys() - Experiment.model_fields.keys()):
        if any(key in method.params.model_fields for method in named):
            raise InputError(f"this belongs under params, as params.{key}.", (key,))


def parse_params(method: AlgorithmSpec, given: dict[str, Any]) -> AlgorithmParams:
    name = method.params.algorithm
    for key in sorted(given.keys() - method.params.model_fields.keys()):
        if owners := [n for n, each in ALGORITHMS.items() if key in each.params.model_fields]:
            raise InputError(
                f"{name} has no such param; {owners[0]} has. Among several, write "
                f"algorithm: {{{owners[0]}: {{{key}: ...}}, {name}: {{}}}}",
                ("params", key),
            )
    try:
        return method.params.parse(given)
    except InputError as error:
        is_list = len(error.key) == 1 and isinstance(given.get(str(error.key[0])), list)
        wants_one = error.message.startswith("should be")
        hint = " To try each, write {grid: [a, b]}." * (is_list and wants_one)
        raise InputError(error.message + hint, ("params", *error.key)) from None


def check_needs(experiment: Experiment) -> None:
    """Check that the experiment gives each algorithm its inputs, and a stop that it can reach."""
    specs = {name: algorithm_of(name) for name in experiment.algorithm}
    if experiment.env is None:
        uses_env = experiment.env_config or experiment.wrappers or experiment.reward_from
        if uses_env or any(spec.env == "required" for spec in specs.values()):
            raise InputError("this key is required.", ("env",))
    imitators = [name for name, spec in specs.items() if spec.data == DEMOS]
    if imitators and experiment.demos is None:
        raise InputError(
            f"{imitators[0]} learns from demonstrations. Add `demos: PATH`.", ("algorithm",)
        )
    if experiment.demos is not None and not imitators:
        raise InputError(
            f"{next(iter(specs))} takes none. Use dist_irl or bc, or remove this key.", ("demos",)
        )
    for name, spec in specs.items():
        if experiment.stop.updates and "updates" not in spec.clocks:
            raise InputError(
                f"{name} makes no gradient updates. Use env_steps or seconds.", ("stop", "updates")
            )


def with_ranking(experiment: Experiment) -> Tune:
    """`tune`, with its metric and mode filled in."""
    scores = [algorithm_of(name).scores for name in experiment.algorithm]
    shared = [metric for metric in scores[0] if all(metric in each for each in scores)]
    played = ("eval/return_mean", "eval/return_std", "eval/length_mean")
    default = next((each for each in shared if experiment.env or each not in played), None)
    if default is None:
        raise InputError("these share no score to be ranked by. Run them apart.", ("algorithm",))
    metric = experiment.tune.metric or default
    if metric not in shared:
        raise InputError(
            f"unknown metric '{metric}'. {suggest(metric, shared)}", ("tune", "metric")
        )
    return experiment.tune.model_copy(
        update={"metric": metric, "mode": experiment.tune.mode or scores[0][metric]}
    )


def check_searcher(tune: Tune) -> None:
    if tune.searcher and not find_spec(tune.searcher):
        message = "Optuna is an extra. In rayirl's folder: pip install '.[optuna]'"
        raise InputError(message, ("tune", "searcher"))


def first_draws(axes: list[Axis], samples: int) -> int:
    """How many random configurations Optuna starts from."""
    if all(axis.kind == "grid" for axis in axes):
        message = "Optuna has nothing to search. Give a param a range or a choice."
        raise InputError(message, ("tune", "searcher"))
    if samples < 3:
        message = "Optuna needs the number of configurations to try: 3 or more, such as 20."
        raise InputError(message, ("tune", "num_samples"))
    return min(max(samples // 3, 2), MAX_FIRST_DRAWS)


def check_for_optuna(axis: Axis, method: AlgorithmSpec) -> None:
    if axis.key[0] == "params" and axis.kind == "grid":
        message = "Optuna cannot take a grid. Write `choice` for `grid`, or remove tune.searcher."
        raise InputError(message, axis.key)
    names_files = method.params.file_params.intersection(axis.key[1:2])
    if names_files or (axis.key[0] != "params" and (axis.key, axis.kind) != (("env",), "grid")):
        raise InputError(
            "Optuna searches params alone, on one env or a grid of them. Give one value here, or "
            "remove tune.searcher.",
            axis.key,
        )
