"""The networks of soft actor-critic (Haarnoja et al., 2018), with distributional critics."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor, nn
from torch.nn.functional import softplus

from rayirl.agents.network import Network, QHead
from rayirl.agents.sac_params import ActorCriticParams
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.nn.compiled import CompiledMLP, CompiledNormalizer
from rayirl.nn.layers import MLP

MIN_LOG_STD, MAX_LOG_STD = -6, 1
INITIAL_TEMPERATURE = 0.01
"""In units of the scaled return, so that it does not depend on the reward's units."""
MAX_TANH = 0.999
"""An action on a bound has no density, so `log_pi` takes it to be this far out."""
LOG_PROB_CONSTANT = 0.5 * math.log(2 * math.pi) + 2 * math.log(2)


def squashed_log_prob(pre_tanh: Tensor, noise: Tensor, log_std: Tensor) -> Tensor:
    """Return the log density [B] of tanh(u), where u = mean + std * noise. All are [B, columns].

    log(1 - tanh(u)^2) = 2 (log 2 - u - softplus(-2 u)), which stays finite for large u.
    """
    log_jacobian = 2 * (pre_tanh + softplus(-2 * pre_tanh))
    return (log_jacobian - log_std - (noise**2 / 2 + LOG_PROB_CONSTANT)).sum(1)


class Actor(nn.Module):
    """A Gaussian policy, squashed by tanh into actions within [-1, 1]."""

    def __init__(self, features: int, columns: int, hidden: tuple[int, ...]) -> None:
        super().__init__()
        self.layers = MLP(features, hidden, 2 * columns)
        self.layers.scale_outputs(0.1)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean and the log standard deviation before the tanh, each [B, columns]."""
        mean, raw = self.layers(features).chunk(2, 1)
        return mean, MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * (raw + 1).sigmoid()

    def mode(self, features: Tensor) -> Tensor:
        """Return the actions [B, columns] of the deterministic policy, which a model exports."""
        return self(features)[0].tanh()

    def sample(self, features: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Map standard normal `noise` [B, columns] to actions, and their log densities [B]."""
        mean, log_std = self(features)
        pre_tanh = torch.addcmul(mean, log_std.exp(), noise)
        return pre_tanh.tanh(), squashed_log_prob(pre_tanh, noise, log_std)


class Critic(nn.Module):
    """Maps features and an action, side by side as [B, inputs], to a family's outputs [B, P]."""

    def __init__(self, inputs: int, hidden: tuple[int, ...], initial_outputs: Tensor) -> None:
        super().__init__()
        self.trunk = MLP(inputs, hidden)
        self.head = QHead(self.trunk.out_features, 1, initial_outputs, dueling=False)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head.linear(self.trunk(inputs))

    @property
    def is_compilable(self) -> bool:
        return self.head.linear.weight.is_cpu

    def mlp_inputs(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the inputs of `trunk`, and each row's index among the head's actions: always 0."""
        return inputs, inputs.new_zeros(len(inputs), dtype=torch.long)

    def compiled(self) -> CompiledMLP:
        return CompiledMLP.of(self.trunk, self.head.linear)


class ActorCritic(Network):
    """An actor, the critics that train it, and one more that predicts its returns.

    `critics` count the entropy bonus, the noise of exploration, and any pessimism.
    `evaluation_critic` does not: it is fitted to the deterministic policy when a model is exported.
    Any encoder is shared, and only the losses of `critics` train it.
    """

    centre: Tensor
    action_gain: Tensor
    """[columns], the `scaling` of the actions."""

    def __init__(self, encoding: Encoding, actions: Actions, params: ActorCriticParams) -> None:
        super().__init__(encoding, params)
        features, self.limits = (self.encoder or encoding).features, actions.limits
        self.family = params.return_family()
        initial_outputs = self.family.initial_outputs()
        self.outputs_per_state = len(initial_outputs)
        self.actor = Actor(features, actions.columns, params.hidden)
        build = partial(Critic, features + actions.columns, params.hidden, initial_outputs)
        self.critics = nn.ModuleList(build() for _ in range(params.critics))
        self.evaluation_critic = build()
        self.log_temperature = nn.Parameter(torch.tensor(math.log(INITIAL_TEMPERATURE)))
        for name, values in zip(("centre", "action_gain"), actions.scaling, strict=True):
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def critic_parameters(self) -> list[Tensor]:
        """Return the parameters that the critics' losses train."""
        encoder = self.encoder.parameters() if self.encoder else ()
        return [*self.critics.parameters(), *(each for each in encoder if each.requires_grad)]

    def encode(self, obs: np.ndarray | Tensor) -> Tensor:
        """Map encoded observations to the features that the actor and the critics take."""
        return self.features(self.normalize(obs))

    def normalize_action(self, action: np.ndarray | Tensor) -> Tensor:
        """Scale the env's actions [B, columns] to [-1, 1]. An entry with equal bounds becomes 0."""
        offset = torch.as_tensor(action, device=self.device) - self.centre
        return (offset * self.action_gain).clamp(-1, 1)

    def env_action(self, normalised: np.ndarray) -> np.ndarray:
        """Scale actions [B, columns] from [-1, 1] to the env's bounds."""
        low, high = self.limits / 2
        return (low + high + (high - low) * normalised).astype(np.float32).clip(*self.limits)

    def critic_inputs(self, features: Tensor, normalised: Tensor | None = None) -> Tensor:
        """Join features with actions within [-1, 1]: by default, the deterministic policy's."""
        action = self.actor.mode(features) if normalised is None else normalised
        return torch.cat([features, action * (self.action_gain > 0)], 1)

    def actor_function(self) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
        """Return a function from encoded observations to the actor's mean and log std."""
        if not self.is_compilable:
            return self._actor_in_torch
        normalize, mlp = CompiledNormalizer(self.normalizer), CompiledMLP.of(self.actor.layers)
        columns = len(self.centre)

        def actor(obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            outputs = mlp(normalize(obs))
            fraction = expit(outputs[:, columns:] + 1)
            return outputs[:, :columns], MIN_LOG_STD + (MAX_LOG_STD - MIN_LOG_STD) * fraction

        return actor

    @torch.inference_mode()
    def _actor_in_torch(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        mean, log_std = torch.stack(self.actor(self.encode(obs))).cpu().numpy()
        return mean, log_std

    def greedy(self, obs: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
        return self.env_action(np.tanh(self.actor_function()(obs)[0]))

    def predicted_outputs(self, obs: np.ndarray, action: np.ndarray | None) -> Tensor:
        normalised = None if action is None else self.normalize_action(action)
        return self.evaluation_critic(self.critic_inputs(self.encode(obs), normalised))

    def outputs(self, obs: Tensor, action: Tensor) -> Tensor:
        return self.critics[0](self.critic_inputs(self.encode(obs), self.normalize_action(action)))

    def greedy_outputs(self, obs: Tensor, mask: Tensor | None) -> Tensor:
        return self.critics[0](self.critic_inputs(self.encode(obs)))

    def log_pi(
        self, obs: Tensor, action: Tensor, mask: Tensor | None, temperature: float
    ) -> Tensor:
        """The density is that of the action scaled to [-1, 1]."""
        mean, log_std = self.actor(self.encode(obs))
        pre_tanh = self.normalize_action(action).clamp(-MAX_TANH, MAX_TANH).atanh()
        return squashed_log_prob(pre_tanh, (pre_tanh - mean) / log_std.exp(), log_std)

    @torch.no_grad()
    def rescale(self, factor: float) -> None:
        for critic in self.modules():
            if isinstance(critic, Critic):
                critic.head.scale_outputs(self.family.scaled_outputs, factor)
        self.log_temperature.add_(math.log(factor))
