"""The env spec: how to make an env, as plain data that can be stored or sent to a worker."""

import filecmp
import importlib
import json
import os
import re
import sys
from functools import lru_cache, reduce
from operator import not_
from pathlib import Path
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs import registration, registry
from pydantic import Field

from rayirl.envs import extras, normalizers
from rayirl.envs.building import build_env, build_wrapper, check_spaces, is_env_class
from rayirl.envs.conforming import Conforming, closing
from rayirl.envs.learnt_reward import Relabelled, Reward
from rayirl.envs.masks import ActionMask
from rayirl.envs.normalizers import Moments
from rayirl.envs.watchdog import watched
from rayirl.errors import InputError, Key, describe, suggest, under
from rayirl.io.fs import parse_path
from rayirl.io.storage import read_model
from rayirl.utils.settings import Settings

SHIPPED = "RAYIRL_SHIPPED"
"""An environment variable, set on a cluster, where the user's modules are in the working folder."""
_VERSION = re.compile(r"-v\d+$")


class EnvSpec(Settings):
    """An env with its config, its wrappers and where to import them from."""

    id: str
    """A Gymnasium id, `module:Id`, `module:EnvClass` or `module:factory`."""
    config: dict[str, Any] = {}
    """The experiment's `env_config`."""
    wrappers: list[dict[str, dict[str, Any]]] = []
    """Innermost first, each as `{"module:Wrapper": keyword arguments}`."""
    folder: str | None = None
    """The folder that holds the user's modules. The working directory is searched too."""
    search_path: list[str] = []
    """Further folders to search for the user's modules."""
    reward: tuple[str, float] | None = None
    """The folder of a model whose reward replaces the env's, and the discount to use it with."""
    statistics: list[Moments] = []
    """The statistics of its Normalize wrappers, outermost first. `make` measures missing ones."""
    int_actions: bool = False
    """Whether the env needs discrete actions as Python ints instead of NumPy integers."""
    action_mask: bool = Field(default=False, exclude_if=not_)
    """Whether only the actions that the env's mask allows are taken."""

    def with_own_reward(self) -> "EnvSpec":
        """Return this spec without its learnt reward."""
        return self.model_copy(update={"reward": None})

    def with_config(self, overrides: dict[str, Any]) -> "EnvSpec":
        """Return this spec with `overrides` merged into its config."""
        return self.model_copy(update={"config": self.config | overrides})

    def notes_on_folder(self, project: Path) -> list[str]:
        """Return a note if the env's modules are outside `project`.

        There is one too if the working directory holds other modules of the same names.
        """
        folder = Path(self.folder or "").resolve()
        names = [name for name in modules_in(self.model_dump()) if holds_module(folder, name)]
        is_shadowed = folder != Path.cwd() and any(holds_module("", name) for name in names)
        if not names or (folder.is_relative_to(project.resolve()) and not is_shadowed):
            return []
        return [f"The env is the one in {folder}, where its experiment was: {', '.join(names)}."]

    def with_statistics(self) -> "EnvSpec":
        """Return this spec with its Normalize statistics measured, for all processes to share."""
        with closing(self.make_as_given()) as env:
            return self.model_copy(update={"statistics": normalizers.measure(env)})

    def make(self) -> gymnasium.Env:
        """Make the env as algorithms use it: with fixed statistics, and any learnt reward."""
        env = self.make_as_given()
        if running := normalizers.running_normalizers(env):
            is_known = len(running) == len(self.statistics)
            statistics = self.statistics if is_known else _measured(json.dumps(self.model_dump()))
            env = normalizers.frozen(env, statistics)
        env = Conforming(env, self.int_actions)
        if self.reward:
            folder, gamma = self.reward
            env = Relabelled(env, _stored_reward(folder), gamma)
        return env

    def make_as_given(self) -> gymnasium.Env:
        """Make the env with the user's wrappers and any mask, and nothing else of rayirl's."""
        if self.folder:  # Params may name modules there too.
            self.extend_import_path()
        env = build_env(self.id, self._find_env(), self.config)
        for position, wrapper in enumerate(self.wrappers):
            for name, options in wrapper.items():
                with under("wrappers", position):
                    env = build_wrapper(name, self.find(name, ()), env, options)
        check_spaces(env)
        return ActionMask(env) if self.action_mask else env

    def check_portable(self) -> None:
        """Raise an InputError if the env is defined or registered only in this process.

        Trials run in other processes, which could not make it.
        """
        maker = self._find_env().entry_point
        origin = maker if isinstance(maker, str) else maker.__module__ or self.id
        package = origin.split(".")[0].split(":")[0]
        is_built_in = package in ("gymnasium", "rayirl", "ale_py")
        if package == "__main__" or (":" not in self.id and not is_built_in):
            problem = f"trials cannot see '{self.id}', which only this process knows."
            advice = "Put the env in a module, and write module:Id or module:EnvClass."
            raise InputError(f"{problem} {advice}", ("env",))

    def find(self, name: str, key: Key) -> Any:
        """Import `module:attribute`, also from the user's folders. Errors name `key`."""
        module_name, _, attribute = name.rpartition(":")
        if not module_name:
            example = "gymnasium.wrappers:TimeLimit"
            raise InputError(f"write '{name}' as module:Name, like {example}.", key)
        module = self._import(module_name, key)
        if not hasattr(module, attribute):
            hint = suggest(attribute, dir(module), most=0)
            raise InputError(f"{module_name} has no '{attribute}'. {hint}", key)
        return getattr(module, attribute)

    def _find_env(self) -> registration.EnvSpec:
        """Resolve `id` to a Gymnasium spec. An id without a version means the latest one."""
        module_name, _, name = self.id.rpartition(":")
        module = self._import(module_name, ("env",)) if module_name else None
        maker = reduce(lambda owner, part: getattr(owner, part, None), name.split("."), module)
        if maker is None:
            extras.register(name)
        if name in registry:
            return registry[name]
        versions = [spec for key, spec in registry.items() if _VERSION.sub("", key) == name]
        if versions and not is_env_class(maker):
            return max(versions, key=lambda spec: spec.version or 0)
        if callable(maker):
            return registration.EnvSpec(name, entry_point=maker)
        if maker is not None:
            raise InputError(
                f"{self.id} is a {type(maker).__name__} object, and trials need several copies of "
                "the env. Name its class, or a function that returns a new one.",
                ("env",),
            )
        raise InputError(f"unknown env '{self.id}'. {_hint(name, module)}", ("env",))

    def extend_import_path(self) -> Path:
        """Add the user's folders to `sys.path`, and return the first of them.

        They go last, so that a file such as queue.py cannot break other packages.
        """
        folder = Path(self.folder) if self.folder and SHIPPED not in os.environ else Path.cwd()
        wanted = dict.fromkeys([str(folder), str(Path.cwd()), *self.search_path])
        sys.path += [each for each in wanted if each not in sys.path]
        return folder

    @watched("an import")
    def _import(self, module_name: str, key: Key) -> ModuleType:
        folder = self.extend_import_path()
        importlib.invalidate_caches()
        if module_name.endswith(".py"):
            raise InputError(f"name the module without .py: {module_name[:-3]}.", key)
        try:
            module = importlib.import_module(module_name)
        except (Exception, SystemExit) as error:
            message = f"importing '{module_name}' raised {describe(error)}."
            if isinstance(error, ModuleNotFoundError) and error.name == module_name:
                message += f" Install it, or put {module_name}.py in {folder}."
            raise InputError(message, key) from error
        own, found = folder / f"{module_name}.py", getattr(module, "__file__", None)
        if own.is_file() and not (found and filecmp.cmp(own, found)):
            raise InputError(f"Python has another module named '{module_name}'. Rename {own}.", key)
        return module


def modules_in(settings: Any) -> list[str]:
    """Return the top-level modules that JSON-like `settings` name in the form `module:Name`."""
    return sorted(set(re.findall(r'"(\w+)[\w.]*:', json.dumps(settings))))


def holds_module(folder: str | Path, name: str) -> bool:
    """Return whether `folder` has a module or package called `name`."""
    return os.path.isfile(Path(folder, f"{name}.py")) or os.path.isdir(Path(folder, name))


@lru_cache(8)
def _stored_reward(folder: str) -> Reward:
    """Load a model's reward. A sweep names the folder by its digest, so caching is safe."""
    reward = Reward.from_stored(*read_model(parse_path(folder)))
    assert reward
    return reward


@lru_cache(8)
def _measured(spec_json: str) -> list[Moments]:
    """Measure the Normalize statistics of a spec, once in each process."""
    return EnvSpec.parse(json.loads(spec_json)).with_statistics().statistics


def _hint(name: str, module: ModuleType | None) -> str:
    """Return advice for an env name that was not found in `module` or in the registry."""
    if name in getattr(sys.modules.get("gym.envs.registration"), "registry", ()):
        return "It is registered with the old Gym package. Use gymnasium in place of gym."
    makers = [key for key, value in (vars(module) if module else {}).items() if callable(value)]
    hint = suggest(name, [*makers, *registry], most=0)
    return hint or "For an env of your own, write module:Id, module:EnvClass or module:factory."
