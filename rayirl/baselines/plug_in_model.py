"""The model that a plug-in exports: its class, built again from its params and its state."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from rayirl.baselines.plug_in import PlugIn
from rayirl.baselines.plug_in_params import PlugInParams
from rayirl.core.model import Player
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError
from rayirl.io.storage import Arrays


class PlugInModel(Player):
    params: PlugInParams

    def __init__(self, params: PlugInParams, plug_in: PlugIn, env: EnvSpec) -> None:
        self.params, self.plug_in, self.env = params, plug_in, env
        self.encoding, self.actions = plug_in.encoding, plug_in.actions

    @property
    def gamma(self) -> float:
        return self.params.discount

    def act_batch(self, observations: Sequence[Any], masks: Any = None) -> list[Any]:
        """As `act`, for B observations and B masks. The plug-in sees them as its env gives them."""
        if not len(observations):
            return []
        self.encoding.encode(observations)  # It refuses a malformed observation.
        chosen = self.plug_in.act(observations, self.legal(observations, masks))
        return list(self.actions.for_env(chosen.reshape(len(observations), -1)))

    def choose(self, obs: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
        return self.actions.read(self.act_batch(self.encoding.decode(obs), mask))

    def stored(self) -> tuple[dict[str, Any], Arrays]:
        spaces = {"observations": self.encoding.model_dump(), "actions": self.actions.model_dump()}
        return spaces, self.plug_in.state()

    @classmethod
    def from_stored(
        cls, params: PlugInParams, description: dict[str, Any], weights: Arrays, folder: Path
    ) -> Self:
        """Build the user's class, which makes the model's env, and restore its state."""
        env = EnvSpec.parse(description["env"])
        model = cls(params, params.build(env, seed=0), env)
        encoding = model.encoding.parse(description["observations"])
        if not model.fits(encoding, model.actions.parse(description["actions"])):
            message = "its spaces have changed since the model was trained. Put it back as it was."
            raise InputError(message, ("env",))
        model.plug_in.restore(weights)
        return model

    def __repr__(self) -> str:
        return f"<{self.params.algorithm} model{f' on {self.env.id}' if self.env else ''}>"
