"""Taking pictures of an env, with no display."""

import os
import sys
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.error import DependencyNotInstalled

from rayirl.envs.origins import located
from rayirl.envs.spec import EnvSpec
from rayirl.envs.watchdog import watched
from rayirl.errors import EnvError, InputError

MODE = "rgb_array"
_HEADLESS = {"SDL_AUDIODRIVER": "dummy", "PYGAME_HIDE_SUPPORT_PROMPT": "1"}
if sys.platform == "linux":
    _HEADLESS["SDL_VIDEODRIVER"] = "offscreen"  # With `dummy`, highway-env draws nothing.


def with_rendering(env_spec: EnvSpec) -> EnvSpec:
    """Return the spec with `render_mode` in its config, if the env takes that argument."""
    os.environ.update(_HEADLESS | dict(os.environ))
    rendering = env_spec.with_config({"render_mode": MODE})
    quietly = warnings.catch_warnings(action="ignore")
    with quietly, suppress(InputError, EnvError), rendering.make() as env:
        if env.unwrapped.render_mode == MODE:
            return rendering
    return env_spec


@watched("the env's render")
def render(env: Env) -> np.ndarray:
    """Return the env's picture as bytes [height, width, 3], or raise an EnvError that says why not.

    The mode is also set here, for an env whose maker takes no `render_mode`.
    """
    try:
        if env.unwrapped.render_mode != MODE:
            env.unwrapped.render_mode = MODE
        frame: Any = env.render()
    except NotImplementedError:
        frame = None
    except (Exception, SystemExit) as error:
        if isinstance(error, DependencyNotInstalled | ImportError) and "pygame" in str(error):
            advice = "In rayirl's folder: pip install '.[video]'"
            raise EnvError(f"the env renders with pygame, which is an extra. {advice}") from None
        hint = " Without a display, set MUJOCO_GL=egl or osmesa." if "mjr_" in str(error) else ""
        raise EnvError(f"the env's render raised {located(error)}.{hint}") from None
    return _as_rgb(frame)


def _as_rgb(frame: Any) -> np.ndarray:
    """Convert a grey, RGB or RGBA image, of bytes or of fractions, to RGB bytes."""
    with suppress(ValueError, TypeError):
        pixels = np.asarray(frame)
        pixels = pixels[..., None] if pixels.ndim == 2 else pixels
        if pixels.ndim == 3 and pixels.size and pixels.shape[2] in (1, 3, 4):
            if pixels.dtype != np.uint8:
                is_fractions = pixels.dtype.kind in "fb" and pixels.max() <= 1
                pixels = np.nan_to_num(pixels * (255.0 if is_fractions else 1.0)).clip(0, 255)
            return np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3)).astype(np.uint8)
    raise EnvError(
        f"the env does not render. With render_mode='{MODE}', its render() must return an image "
        "[height, width, 3]."
    )
