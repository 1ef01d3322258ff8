"""One episode of a model, recorded step by step, with the env's frames if they are asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from PIL import Image

from rayirl.core.model import Player
from rayirl.envs.checks import checked_spec
from rayirl.envs.conforming import closing
from rayirl.envs.episodes import Episode, Evaluator, episode_seeds
from rayirl.envs.rendering import render, with_rendering
from rayirl.envs.spec import EnvSpec
from rayirl.errors import EnvError, InputError, describe

if TYPE_CHECKING:
    from rayirl.agents.model import ReturnModel

MAX_FRAMES = 300
FRAME_SIDE = 400
"""The length in pixels to which a frame's longer side is scaled."""
DEFAULT_FPS = 10


class Frames:
    """Frames at evenly spaced steps. Whenever there are too many, the spacing doubles."""

    def __init__(self) -> None:
        self.by_step: dict[int, Image.Image] = {}
        self.stride, self.fps = 1, float(DEFAULT_FPS)

    def add(self, step: int, pixels: np.ndarray) -> None:
        frame = Image.fromarray(pixels)
        scale = FRAME_SIDE / max(frame.size)
        size = max(round(frame.width * scale), 1), max(round(frame.height * scale), 1)
        method = Image.Resampling.NEAREST if scale >= 1 else Image.Resampling.BOX
        self.by_step[step] = frame.resize(size, method)
        if len(self.by_step) > MAX_FRAMES:
            self.thin()

    def thin(self) -> None:
        """Double the spacing, and keep the newest frame."""
        self.stride, newest = 2 * self.stride, max(self.by_step)
        kept = (step for step in self.by_step if step % self.stride == 0 or step == newest)
        self.by_step = {step: self.by_step[step] for step in kept}


@dataclass(frozen=True)
class Recording:
    model: Player
    episode: Episode
    observations: Sequence[Any]
    actions: Sequence[Any]
    frames: Frames
    """Frame t shows the env after t steps."""
    notes: list[str]

    @property
    def predictor(self) -> "ReturnModel | None":
        """The model, if it predicts returns."""
        return cast("ReturnModel", self.model) if self.model.can("predict_returns") else None


def record_episode(
    model: Player, env_spec: EnvSpec, seed: int, max_steps: int | None, rendered: bool
) -> Recording:
    """Play the first episode that `rayirl evaluate` plays with this seed.

    If it is to be `rendered` and the env cannot render, this raises an EnvError.
    """
    env_spec, notes = checked_spec(with_rendering(env_spec) if rendered else env_spec)
    evaluator, frames, step = Evaluator(env_spec, 1, max_steps or model.max_steps), Frames(), 0

    def act(episodes: Sequence[Episode]) -> Sequence[Any]:
        nonlocal step
        if rendered and step % frames.stride == 0:
            frames.add(step, render(env))
        step += 1
        return model.act_in(episodes)

    with closing(evaluator.envs[0]) as env:
        model.check_spaces(env.observation_space, env.action_space)
        try:
            (episode,) = evaluator.roll_out(act, episode_seeds(seed, "evaluate", 1), traced=True)
        except (InputError, EnvError):
            raise
        except Exception as error:
            raise InputError(f"playing {env_spec.id} raised {describe(error)}") from error
        if rendered:
            frames.add(step, render(env))
            frames.fps = float(env.metadata.get("render_fps") or DEFAULT_FPS)
    observations, actions = zip(*episode.trace or (), strict=True)
    return Recording(model, episode, observations, actions, frames, notes)
