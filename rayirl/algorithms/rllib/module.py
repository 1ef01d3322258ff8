"""The Q-network or the actor-critic as an RLModule."""

from typing import Any

import torch
import tree
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils.spaces.space_utils import unbatch

from rayirl.core.model import NEEDS_MEMORY
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.spec import EnvSpec
from rayirl.errors import InputError
from rayirl.nn.weights import with_current_names


class QModule(TorchRLModule):
    """Its forward passes take observations in the env's own space and give greedy actions."""

    def setup(self) -> None:
        self.encoding = Encoding.of(self.observation_space)
        self.actions = Actions.of(self.action_space)
        params = self.model_config["params"].with_defaults_for(self.action_space)
        if params.encoder and (env_spec := self.model_config["env_spec"]):
            EnvSpec.parse(env_spec).extend_import_path()  # A remote learner makes no env.
        self.network = params.agent_params(self.actions).build_network(self.encoding, self.actions)

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(with_current_names(state))

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        if self.model_config["params"].has_memory:
            raise InputError(NEEDS_MEMORY)
        arrays = tree.map_structure(lambda x: torch.as_tensor(x).cpu().numpy(), batch[Columns.OBS])
        chosen = self.network.greedy(self.encoding.encode(unbatch(arrays)))
        return {Columns.ACTIONS: torch.as_tensor(self.actions.for_env(chosen))}
