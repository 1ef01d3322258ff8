"""How to make an env, as plain data that can be stored and sent to other processes."""

import filecmp
import importlib
import json
import os
import re
import sys
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs import registration

from rayirl.envs import extras, normalizers
from rayirl.envs.building import build_env, build_wrapper, check_spaces, is_env_class
from rayirl.envs.conforming import Conforming, closing
from rayirl.envs.learnt_reward import Relabelled, Reward
from rayirl.envs.normalizers import Moments
from rayirl.envs.watchdog import watched
from rayirl.errors import InputError, Key, describe, suggest, under
from rayirl.io.fs import parse_path
from rayirl.io.storage import read_model
from rayirl.utils.settings import Settings

SHIPPED = "RAYIRL_SHIPPED"
"""Set on a cluster, where the working directory holds copies of the user's modules."""


class EnvSpec(Settings):
    id: str
    """A Gymnasium id, `module:Id`, `module:EnvClass` or `module:factory`."""
    config: dict[str, Any] = {}
    wrappers: list[dict[str, dict[str, Any]]] = []
    """Innermost first, each as `{"module:Wrapper": keyword arguments}`."""
    folder: str | None = None
    """Where the user's modules are, besides the working directory."""
    search_path: list[str] = []
    """Where others of them are."""
    reward: tuple[str, float] | None = None
    """The folder of a model whose reward replaces the env's, and the discount to use it with."""
    statistics: list[Moments] = []
    """Those of its Normalize wrappers, outermost first. Where they are missing, `make` measures."""
    int_actions: bool = False
    """Whether it needs discrete actions as Python ints, where Gymnasium gives NumPy's."""

    def with_own_reward(self) -> "EnvSpec":
        return self.model_copy(update={"reward": None})

    def with_config(self, overrides: dict[str, Any]) -> "EnvSpec":
        return self.model_copy(update={"config": self.config | overrides})

    def notes_on_folder(self, project: Path) -> list[str]:
        """A note if its modules come from outside `project`, or not from the working directory."""
        folder = Path(self.folder or "").resolve()
        names = [name for name in modules_in(self.model_dump()) if holds_module(folder, name)]
        is_shadowed = folder != Path.cwd() and any(holds_module("", name) for name in names)
        if not names or (folder.is_relative_to(project.resolve()) and not is_shadowed):
            return []
        return [f"The env is the one in {folder}, where its experiment was: {', '.join(names)}."]

    def with_statistics(self) -> "EnvSpec":
        """With the statistics of its Normalize wrappers, so that every process uses the same."""
        with closing(self.make_as_given()) as env:
            return self.model_copy(update={"statistics": normalizers.measure(env)})

    def make(self) -> gymnasium.Env[Any, Any]:
        """A new copy of the env, as every method plays it."""
        env = self.make_as_given()
        if running := normalizers.running_normalizers(env):
            known = len(running) == len(self.statistics)
            statistics = self.statistics if known else _measured(json.dumps(self.model_dump()))
            env = normalizers.frozen(env, statistics)
        env = Conforming(env, self.int_actions)
        if self.reward:
            folder, gamma = self.reward
            env = Relabelled(env, _stored_reward(folder), gamma)
        return env

    def make_as_given(self) -> gymnasium.Env[Any, Any]:
        """A new copy of the env in the user's wrappers alone."""
        env = build_env(self.id, self._find_env(), self.config)
        for position, wrapper in enumerate(self.wrappers):
            for name, options in wrapper.items():
                with under("wrappers", position):
                    env = build_wrapper(name, self.find(name, ()), env, options)
        check_spaces(env)
        return env

    def check_portable(self) -> None:
        """Trials run in other processes, which know nothing that this one defined or registered."""
        maker = self._find_env().entry_point
        origin = maker if isinstance(maker, str) else maker.__module__ or self.id
        package = origin.split(".")[0].split(":")[0]
        if package == "__main__" or (
            ":" not in self.id and package not in ("gymnasium", "rayirl", *extras.PACKAGES)
        ):
            raise InputError(
                f"trials cannot see '{self.id}', which only this process knows. Put the env in a "
                "module, and write module:Id or module:EnvClass.",
                ("env",),
            )

    def find(self, name: str, key: Key) -> Any:
        """What `module:attribute` names, looking among the user's modules too."""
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
        module_name, _, name = self.id.rpartition(":")
        module = self._import(module_name, ("env",)) if module_name else None
        try:
            maker = attrgetter(name)(module)
        except AttributeError:
            maker = None
        if maker is None:
            extras.register(name)
        if name in gymnasium.registry:
            return gymnasium.registry[name]
        versions = [spec for key, spec in gymnasium.registry.items() if _unversioned(key) == name]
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

    @watched("an import")
    def _import(self, module_name: str, key: Key) -> Any:
        # Last on the path, so that a file such as queue.py cannot break other packages.
        folder = Path(self.folder) if self.folder and SHIPPED not in os.environ else Path.cwd()
        wanted = dict.fromkeys([str(folder), str(Path.cwd()), *self.search_path])
        sys.path += [each for each in wanted if each not in sys.path]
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
    """The top-level modules that plain settings name, as `module:Name`."""
    return sorted(set(re.findall(r'"(\w+)[\w.]*:', json.dumps(settings))))


def holds_module(folder: str | Path, name: str) -> bool:
    return os.path.isfile(Path(folder, f"{name}.py")) or os.path.isdir(Path(folder, name))


@lru_cache(8)
def _stored_reward(folder: str) -> Reward:
    """A sweep names its copy by its contents, so the cache cannot go stale."""
    reward = Reward.from_stored(*read_model(parse_path(folder)))
    assert reward
    return reward


@lru_cache(8)
def _measured(spec_json: str) -> list[Moments]:
    return EnvSpec.parse(json.loads(spec_json)).with_statistics().statistics


def _hint(name: str, module: Any) -> str:
    """What an unknown env's name may have meant."""
    if name in getattr(sys.modules.get("gym.envs.registration"), "registry", ()):
        return "It is registered with the old Gym package. Use gymnasium in place of gym."
    makers = [key for key, value in (vars(module) if module else {}).items() if callable(value)]
    hint = suggest(name, [*makers, *gymnasium.registry], most=0)
    return hint or "For an env of your own, write module:Id, module:EnvClass or module:factory."


def _unversioned(env_id: str) -> str:
    namespace, name, _ = registration.parse_env_id(env_id)
    return f"{namespace}/{name}" if namespace else name
