"""The Q-network as an RLModule."""

from typing import Any

import torch
import tree
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.rllib.utils.spaces.space_utils import unbatch

from rayirl.agents.network import QNetwork
from rayirl.envs.encoding import Encoding


class QModule(TorchRLModule):
    """Its forward passes take observations in the env's own space and give greedy actions."""

    def setup(self) -> None:
        params, actions = self.model_config["params"], self.action_space
        self.encoding = Encoding.of(self.observation_space)
        self.actions = range(int(actions.start), int(actions.start + actions.n))
        self.network = QNetwork(self.encoding, len(self.actions), params)

    def _forward(self, batch: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
        arrays = tree.map_structure(lambda x: torch.as_tensor(x).cpu().numpy(), batch[Columns.OBS])
        chosen = self.network.greedy(self.encoding.encode(unbatch(arrays)))
        return {Columns.ACTIONS: torch.from_numpy(chosen + self.actions.start)}
