"""How to make an env, as plain data that can be stored and sent to other processes."""

import filecmp
import importlib
import os
import sys
from functools import lru_cache
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec, parse_env_id

from rayirl.envs import extras
from rayirl.envs.learnt import Relabelled, Reward
from rayirl.errors import InputError, Key, describe, suggest
from rayirl.places import place
from rayirl.settings import Settings
from rayirl.storage import read_model

SHIPPED = "RAYIRL_SHIPPED"
"""Set on a cluster, where the working directory holds copies of the user's modules."""


class EnvRecipe(Settings):
    id: str
    """A Gymnasium id, `module:Id` or `module:EnvClass`."""
    config: dict[str, Any] = {}
    wrappers: list[dict[str, dict[str, Any]]] = []
    """Innermost first, each as `{"module:Wrapper": keyword arguments}`."""
    folder: str | None = None
    """Where the user's modules are, besides the working directory."""
    search_path: list[str] = []
    """Where others of them are."""
    reward: tuple[str, float] | None = None
    """The folder of a model whose reward replaces the env's, and the discount to use it with."""

    def with_own_reward(self) -> "EnvRecipe":
        return self.model_copy(update={"reward": None})

    def with_config(self, overrides: dict[str, Any]) -> "EnvRecipe":
        return self.model_copy(update={"config": self.config | overrides})

    def make(self) -> gymnasium.Env[Any, Any]:
        target = self._find_env()
        try:
            env = gymnasium.make(target, **{"disable_env_checker": True, **self.config})
        except Exception as error:
            key = ("env_config",) if self.config else ("env",)
            raise InputError(f"making {self.id} raised {describe(error)}", key) from error
        for position, wrapper in enumerate(self.wrappers):
            for name, options in wrapper.items():
                env = self._wrap(env, name, options, ("wrappers", position))
        if self.reward:
            folder, gamma = self.reward
            env = Relabelled(env, _stored_reward(folder), gamma)
        return env

    def check_portable(self) -> None:
        """Trials run in other processes, which know nothing that this one defined or registered."""
        maker = self._find_env().entry_point
        package = (
            (maker if isinstance(maker, str) else maker.__module__).split(".")[0].split(":")[0]
        )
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

    def _find_env(self) -> EnvSpec:
        module_name, _, name = self.id.rpartition(":")
        classes: dict[str, Any] = {}
        if module_name:
            classes = {
                attribute: value
                for attribute, value in vars(self._import(module_name, ("env",))).items()
                if isinstance(value, type) and issubclass(value, gymnasium.Env)
            }
        if name not in classes:
            extras.register(name)
        if name in gymnasium.registry:
            return gymnasium.registry[name]
        if name in classes:
            return EnvSpec(name, entry_point=classes[name])
        versions = [spec for key, spec in gymnasium.registry.items() if _unversioned(key) == name]
        if versions:
            return max(versions, key=lambda spec: spec.version or 0)
        hint = suggest(name, [*classes, *gymnasium.registry], most=0)
        hint = hint or "For an env of your own, write module:Id or module:EnvClass."
        raise InputError(f"unknown env '{self.id}'. {hint}", ("env",))

    def _wrap(
        self, env: gymnasium.Env[Any, Any], name: str, options: dict[str, Any], key: Key
    ) -> gymnasium.Env[Any, Any]:
        wrapper = self.find(name, key)
        try:
            wrapped = wrapper(env, **options)
        except Exception as error:
            raise InputError(f"{name} raised {describe(error)}", key) from error
        if not isinstance(wrapped, gymnasium.Env):
            raise InputError(f"{name} did not return a Gymnasium env.", key)
        return wrapped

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


@lru_cache(8)
def _stored_reward(folder: str) -> Reward:
    """A sweep names its copy by its contents, so the cache cannot go stale."""
    return Reward.from_stored(*read_model(place(folder)))


def _unversioned(env_id: str) -> str:
    namespace, name, _ = parse_env_id(env_id)
    return f"{namespace}/{name}" if namespace else name
