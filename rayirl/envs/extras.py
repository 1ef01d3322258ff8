"""Envs from optional packages: Atari, MinAtar, Box2D and MuJoCo."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

from rayirl.envs.learnt_reward import ENV_REWARD
from rayirl.errors import InputError

_MUJOCO = (
    *("Ant-v", "HalfCheetah-v", "Hopper-v", "Humanoid-v", "HumanoidStandup-v", "Pusher-v"),
    *("InvertedDoublePendulum-v", "InvertedPendulum-v", "Reacher-v", "Swimmer-v", "Walker2d-v"),
)
_EXTRAS = {
    "atari": (("ALE/",), ("ale_py", "cv2")),
    "minatar": (("MinAtar/",), ("minatar",)),
    "box2d": (("LunarLander", "BipedalWalker", "CarRacing"), ("Box2D", "pygame")),
    "mujoco": (_MUJOCO, ("mujoco", "imageio")),
}
"""For each pip extra, the prefixes of its env ids and the modules that it installs."""


def register(env_id: str) -> None:
    """Register an optional package's ids with Gymnasium, or raise an error naming its extra."""
    for extra, (prefixes, modules) in _EXTRAS.items():
        if not env_id.startswith(prefixes) and not (extra == "atari" and "NoFrameskip" in env_id):
            continue
        if not all(map(find_spec, modules)):
            advice = f"In rayirl's folder: pip install '.[{extra}]'"
            raise InputError(f"{env_id} needs an extra. {advice}", ("env",))
        if extra == "atari":
            import_module("ale_py")
        if extra == "minatar" and "MinAtar/Breakout-v0" not in gymnasium.registry:
            import_module("minatar.gym").register_envs()
            for spec in gymnasium.registry.values():
                if spec.namespace == "MinAtar":
                    spec.entry_point = f"{__name__}:minatar"


def minatar(**options: Any) -> gymnasium.Env:
    """Make a MinAtar env whose episodes depend only on the seed and the actions."""
    return _ResetStickyAction(import_module("minatar.gym").BaseEnv(**options))


class _ResetStickyAction(gymnasium.Wrapper):
    """Clears MinAtar's sticky action on reset, so that a seed reproduces an episode."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.env.unwrapped.game.last_action = 0  # type: ignore[attr-defined]
        return self.env.reset(seed=seed, options=options)


class Atari(gymnasium.Wrapper):
    """DQN's Atari preprocessing: no-op starts, frame skip 4, 84 x 84 greyscale, 4-frame stacks.

    Training sees the sign of each reward, and evaluation reports the game's own score. The
    emulator's frame skip is turned off, since `AtariPreprocessing` skips and max-pools frames
    itself.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        env.unwrapped._frameskip = 1  # type: ignore[attr-defined]
        super().__init__(wrappers.FrameStackObservation(wrappers.AtariPreprocessing(env), 4))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs, score, terminated, truncated, info = self.env.step(action)
        return obs, float(np.sign(float(score))), terminated, truncated, info | {ENV_REWARD: score}
