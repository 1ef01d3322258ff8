"""The files that `rayirl init` writes: an experiment that runs as it is, and what it needs."""

import json
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from textwrap import wrap
from typing import Any, Literal, get_args, get_origin

from rayirl.core.catalogue import AlgorithmSpec, Starter, find_algorithm
from rayirl.core.inputs import DEMOS
from rayirl.envs import inventory
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import TabularMDP
from rayirl.errors import InputError
from rayirl.io import fs, storage
from rayirl.service.experiments.schema import experiment_schema

SCHEMA_FILE = "rayirl.schema.json"
ENV_FILE = "inventory.py"
FROZEN_LAKE = EnvSpec(id="FrozenLake-v1")
INVENTORY = EnvSpec(id=f"{inventory.__name__}:Inventory", config={"max_episode_steps": 50})


def write(algorithm: str, file: Path, sample_env: bool) -> list[Path]:
    """Write the experiment, its schema, and any sample env or demonstrations. Return the paths.

    Only the schema may replace an existing file.
    """
    spec = find_algorithm(algorithm)
    if spec.plug_in:
        raise InputError(
            f"init knows only rayirl's algorithms. In any file, set algorithm: {algorithm}"
        )
    starter = spec.sample_env_starter if sample_env else spec.starter
    if starter is None:
        raise InputError(f"{algorithm} cannot run on the sample env. Leave out --sample-env.")
    if file.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"name a file such as {algorithm}.yaml, not '{file}'.")
    demos = file.with_name(f"{file.stem}-demos.csv") if spec.data == DEMOS else None
    text = _text(spec, starter, sample_env, demos)
    writers: dict[Path, Callable[[Path], object]] = {file: lambda to: to.write_text(text, "utf-8")}
    if demos:
        writers[demos] = partial(_write_demos, sample_env)
    for path in filter(Path.exists, writers):
        raise InputError(f"{path} exists. Name another file: rayirl init {algorithm} NAME.yaml")
    if sample_env and (own := fs.read(env := file.with_name(ENV_FILE))) is None:
        writers[env] = partial(shutil.copyfile, inventory.__file__)
    elif sample_env and b"class Inventory(" not in (own or b""):
        raise InputError(f"{env} exists, and is not the sample. Use another folder.")
    writers[file.with_name(SCHEMA_FILE)] = lambda to: storage.write_json(to, experiment_schema())
    for path, writer in writers.items():
        with fs.using(path, "write"):
            path.parent.mkdir(parents=True, exist_ok=True)
            writer(path)
    return list(writers)


def _text(spec: AlgorithmSpec, starter: Starter, sample_env: bool, demos: Path | None) -> str:
    """Return the experiment's YAML, with every param's description and default as comments."""
    env = FROZEN_LAKE.id if demos else starter.env
    lines = [f"# yaml-language-server: $schema={SCHEMA_FILE}"]
    lines += [f"algorithm: {spec.params.algorithm}"]
    if sample_env:
        lines += [f"env: inventory:Inventory  # The class in {ENV_FILE}, beside this file."]
        lines += ["env_config: {mean_demand: 3, max_episode_steps: 50}"]
    elif spec.env != "none":
        lines += [f"env: {env}  # A Gymnasium id, or module:Class from a module beside this file."]
    if starter.expert:
        lines += [f"expert: {starter.expert}  # A MODEL, or module:function from obs to action."]
    if demos:
        lines += [f"demos: {json.dumps(demos.name)}  # Ten sample episodes. Put yours here."]
    lines += [
        "seeds: [0]  # `rayirl report` needs three or more to name a winner.",
        f"stop: {{{starter.stop}}}  # Limits: {', '.join(spec.clocks)}, iterations, seconds.",
        "# tune: {num_samples: 12, scheduler: asha}  # Random search that prunes the worst.",
        "# resources: {cpus: 1}  # For each trial.",
        "",
        "# Defaults are commented out. To sweep one, write {grid: [a, b]} or {loguniform: [a, b]}.",
        "params:",
    ]
    for key, field in spec.params.model_fields.items():
        words = str(field.description).split()
        if get_origin(field.annotation) is Literal:
            words.insert(0, f"{' | '.join(get_args(field.annotation))}.")
        lines += [f"  ## {line}" for line in wrap(" ".join(words), 94)]
        setting = f"{key}: {json.dumps(starter.params.get(key, field.default))}"
        lines.append(f"  {setting}" if key in starter.params else f"  # {setting}")
    return "\n".join(lines) + "\n"


def _write_demos(sample_env: bool, to: Path) -> None:
    """Write ten expert episodes to the file `to`.

    On FrozenLake the expert is optimal. On the sample env it orders ten items when stock is low.
    """
    from rayirl.data.demos.table_files import write_table
    from rayirl.data.demos.trajectories import from_episodes

    evaluator = Evaluator(INVENTORY if sample_env else FROZEN_LAKE, 1)
    mdp = TabularMDP.of(evaluator.envs[0])
    best = mdp.q_values(0.9).argmax(1).tolist() if mdp else []

    def act(observations: Any) -> list[int]:
        return [best[obs] if best else 2 * int(obs[0] < 4) for obs in observations]

    episodes = evaluator.play(act, range(10), traced=True)
    write_table(from_episodes(to, episodes, Encoding.of(evaluator.envs[0].observation_space)), to)
