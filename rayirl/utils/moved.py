"""Aliases for the modules that pickled RLlib checkpoints of the first release name."""

import sys
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

_RLLIB = "rayirl.algorithms.rllib"
_CLASSES = {
    "QLearner": f"{_RLLIB}.learner:RLlibLearner",
    "ImitatorLearner": f"{_RLLIB}.learner:RLlibLearner",
    "QModule": f"{_RLLIB}.module:QModule",
    "ColumnRunner": f"{_RLLIB}.runner:CollectingEnvRunner",
}
_MODULES = {
    "rayirl.algorithms.q_learning": None,
    "rayirl.algorithms.q_learning.learner": None,
    "rayirl.algorithms.q_learning.module": None,
    "rayirl.algorithms.q_learning.runner": None,
    "rayirl.algorithms.q_learning.methods": "rayirl.algorithms",
    "rayirl.algorithms.inverse": None,
    "rayirl.algorithms.inverse.algorithm": None,
    "rayirl.algorithms.inverse.methods": "rayirl.algorithms",
    "rayirl.demos": None,
    "rayirl.demos.demonstrations": "rayirl.data.demos.demonstrations",
    "rayirl.returns.params": "rayirl.agents.params",
    "rayirl.rewards": None,
    "rayirl.rewards.params": "rayirl.irl.params",
}
"""Each old module, and the one that now holds its classes, unless `_CLASSES` lists them."""


class _MovedModule(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if name in _CLASSES:
            return resolve_name(_CLASSES[name])
        if (module := _MODULES[self.__name__]) and name[0].isupper():
            return resolve_name(f"{module}:{name}")
        raise AttributeError(name)


sys.modules.update({name: _MovedModule(name) for name in _MODULES})
