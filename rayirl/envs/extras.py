"""Envs from optional packages: Atari, MinAtar and Box2D."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from rayirl.envs.learnt_reward import ENV_REWARD
from rayirl.errors import InputError

PACKAGES = ("ale_py",)
_EXTRAS = {
    "atari": (("ALE/",), ("ale_py", "cv2")),
    "minatar": (("MinAtar/",), ("minatar",)),
    "box2d": (("LunarLander", "BipedalWalker", "CarRacing"), ("Box2D", "pygame")),
}


def register(env_id: str) -> None:
    """Make an id known to Gymnasium, or say which extra it needs."""
    for extra, (prefixes, modules) in _EXTRAS.items():
        if not env_id.startswith(prefixes) and not (extra == "atari" and "NoFrameskip" in env_id):
            continue
        if not all(map(find_spec, modules)):
            raise InputError(
                f"{env_id} needs an extra. In rayirl's folder: pip install '.[{extra}]'", ("env",)
            )
        if extra == "atari":
            import_module("ale_py")
        if extra == "minatar" and "MinAtar/Breakout-v0" not in gymnasium.registry:
            import_module("minatar.gym").register_envs()
            for spec in gymnasium.registry.values():
                if spec.namespace == "MinAtar":
                    spec.entry_point = f"{__name__}:minatar"


def minatar(**options: Any) -> gymnasium.Env[Any, Any]:
    return _Unstuck(import_module("minatar.gym").BaseEnv(**options))


class _Unstuck(gymnasium.Wrapper[Any, Any, Any, Any]):
    """MinAtar's sticky action outlives a reset, so a seed alone would not repeat an episode."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.env.unwrapped.game.last_action = 0  # type: ignore[attr-defined]
        return self.env.reset(seed=seed, options=options)


class Atari(gymnasium.Wrapper[Any, Any, Any, Any]):
    """DQN's preprocessing: no-op starts, every 4th frame, 84 x 84 grey, stacks of 4, signs.

    Training sees the sign of each reward, and evaluation reports the game's own score.
    """

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        env.unwrapped._frameskip = 1  # type: ignore[attr-defined]  # The wrapper skips, and pools.
        super().__init__(wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env), 4))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, score, terminated, truncated, info = self.env.step(action)
        return obs, float(np.sign(float(score))), terminated, truncated, info | {ENV_REWARD: score}
