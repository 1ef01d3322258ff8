"""From encoded observations to a distribution of returns for each action."""

from pkgutil import resolve_name
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rayirl.agents.exploration_models import Doubt, upper_spread
from rayirl.agents.params import QParams
from rayirl.envs.encoding import Encoding
from rayirl.nn.layers import Convolutions, Inputs, Pixels, Trunk
from rayirl.returns.atoms import Atoms
from rayirl.returns.distribution import ReturnDistribution
from rayirl.returns.families.base import MAX_SCALED_RETURN, Head
from rayirl.returns.risk import Risk

HEADS = {
    "flow_dqn": "flow:flow_head",
    "dqn": "dqn:MeanHead",
    "c51": "c51:CategoricalHead",
    "qr_dqn": "qr_dqn:QuantileHead",
    "iqn": "iqn:ImplicitHead",
}


class QNetwork(nn.Module):
    """Predicts returns in multiples of `unit`, which the agent fits to the env's rewards."""

    unit: Tensor
    exploration_coef: Tensor
    """The present weight of exploration."""

    def __init__(self, encoding: Encoding, actions: int, params: QParams) -> None:
        super().__init__()
        self.encoding, self.exploration = encoding, params.exploration
        self.risk, image = Risk.of(params.risk, params.risk_level), encoding.image
        self.inputs = Pixels(image.brightest) if image and image.brightest else Inputs(encoding)
        self.convolutions = image and Convolutions(image)
        widths = [(self.convolutions or encoding).features, *params.hidden]
        self.trunk = Trunk(widths)
        maker = resolve_name(f"rayirl.returns.families.{HEADS[params.head_name]}")
        self.head: Head = maker(widths[-1], actions, params)
        self.doubt = Doubt(encoding.features, actions) if self.exploration == "thompson" else None
        # Until a reward is seen, the honest prediction is a return of almost exactly 0.
        self.register_buffer("unit", torch.tensor(1e-12, dtype=torch.float64))
        self.register_buffer("exploration_coef", torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        """From what `inputs` gives to the head's outputs [B, A, P]."""
        return self.head(self.trunk(self.convolutions(features) if self.convolutions else features))

    @property
    def max_abs_return(self) -> float:
        """The size of the largest return seen in training."""
        return MAX_SCALED_RETURN * float(self.unit)

    def own_parameters(self) -> list[Tensor]:
        """Those that `forward` uses."""
        return [each for name, each in self.named_parameters() if not name.startswith("doubt.")]

    def scores(self, outputs: Tensor) -> Tensor:
        """What actions are chosen by, in units: [*batch, P] to [*batch]."""
        if self.risk.measure == "mean":
            return self.head.means(outputs)
        z = self.head.distribution(outputs, unit := float(self.unit))
        return self.risk(Atoms.near(z)) / unit

    @torch.inference_mode()
    def explore(self, rows: np.ndarray) -> np.ndarray:
        """The action to take in training, before any that are taken at random."""
        features = self.inputs(torch.as_tensor(rows, device=self.unit.device))
        values = self.scores(outputs := self(features))
        if self.exploration == "optimism":
            values = values + self.exploration_coef * upper_spread(self.head.distribution(outputs))
        if self.doubt:
            values = values + self.exploration_coef * self.doubt.disagreement(features)
        return values.argmax(-1).cpu().numpy()

    @torch.inference_mode()
    def greedy(self, rows: np.ndarray) -> np.ndarray:
        """The index of the best action for each row."""
        return self.scores(self._outputs(rows)).argmax(-1).cpu().numpy()

    @torch.inference_mode()
    def values(self, rows: np.ndarray) -> np.ndarray:
        """[B, A], what actions are ranked by, in reward units."""
        return self.scores(self._outputs(rows)).cpu().numpy() * float(self.unit)

    def draw(self, rows: np.ndarray, temperature: float, rng: np.random.Generator) -> np.ndarray:
        """An action for each row, with chances softmax(values / temperature)."""
        values = self.values(rows)
        return (values + temperature * rng.gumbel(size=values.shape)).argmax(-1)

    @torch.no_grad()
    def returns(self, rows: np.ndarray, index: Any = ...) -> ReturnDistribution:
        """Distributions [B, A] in reward units, or the part of that batch at `index`."""
        return self.head.distribution(self._outputs(rows)[index], float(self.unit))

    def _outputs(self, rows: np.ndarray) -> Tensor:
        return self(self.inputs(torch.as_tensor(rows, device=self.unit.device)))
