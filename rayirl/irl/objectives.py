"""The losses that train a reward, one for each method on the Q-learning loop.

Each takes one batch whose first half is the agent's steps, A, and whose second is the expert's, E.
In the formulas c is 1, or for a terminal state 1 / (1 - gamma), up to the reward's `max_absorbing_factor`.
"""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from rayirl.agents.buffer import Batch
from rayirl.agents.network import QNetwork
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.learnt_reward import RewardInputs
from rayirl.irl.network import Perceptron, RewardNetwork
from rayirl.returns.distribution import midpoints


class Objective(nn.Module):
    sees: ClassVar[RewardInputs] = "next_obs"
    centred_within: ClassVar[float] = 0
    """`Centring` applies if the expert terminates within this many times 1 / (1 - gamma) steps."""

    def __init__(self, encoding: Encoding, actions: Actions, params: Any) -> None:
        super().__init__()
        self.params = params
        self.reward = RewardNetwork(
            encoding, actions, self.sees, params.reward_hidden, params.gamma
        )

    def forward(self, batch: Batch, agent: QNetwork) -> Tensor:
        raise NotImplementedError


class Signed(Objective):
    """E_A[c r + r^2 / 2] - E_E[c r - r^2 / 2]: the shift of figure 5.3, with its sign."""

    def forward(self, batch: Batch, agent: QNetwork) -> Tensor:
        r = self.reward(batch)
        return _gap(self.reward.absorbing_factor(batch) * r) + r.square().mean()


class Printed(Objective):
    """E_A d(Z, c r + gamma Z') - E_E d(Z, c r + gamma Z'), with d the Cramér distance."""

    QUANTILES = 16

    def forward(self, batch: Batch, agent: QNetwork) -> Tensor:
        with torch.no_grad():
            rows, unit = torch.arange(len(batch["obs"])), float(agent.unit)
            now, later = (agent(agent.inputs(batch[name])) for name in ("obs", "next_obs"))
            now, later = now[rows, batch["action"]], later[rows, agent.scores(later).argmax(1)]
            levels = midpoints(self.QUANTILES, now)
            x, y = (agent.head.distribution(each, unit).quantiles(levels) for each in (now, later))
        y = self.reward.rewards(batch) + batch["discount"] * y
        # Of d = E|X - Y| - E|X - X'| / 2 - E|Y - Y'| / 2, a shift of Y moves the first term alone.
        return _gap((x[:, None] - y).abs().mean((0, 1)))


class GAIL(Objective):
    """The cross-entropy of a discriminator D(s, a), whose reward is r = 2 D - 1."""

    sees, centred_within = "obs_action", math.inf

    def forward(self, batch: Batch, agent: QNetwork) -> Tensor:
        logit = 2 * self.reward.layers(self.reward.features(batch))
        return _cross_entropy(logit, self.reward.absorbing_factor(batch))


class AIRL(Objective):
    """GAIL with the logit (c r(s') + gamma h(s') - h(s)) / T - log pi(a | s); h is shaping."""

    def __init__(self, encoding: Encoding, actions: Actions, params: Any) -> None:
        super().__init__(encoding, actions, params)
        self.potential = Perceptron(encoding.features, params.reward_hidden)

    def forward(self, batch: Batch, agent: QNetwork) -> Tensor:
        now, later = (self.potential(self.reward.inputs(batch[x])) for x in ("obs", "next_obs"))
        advantage = self.reward.rewards(batch) + batch["discount"] * later - now
        temperature = self.params.temperature
        return _cross_entropy(advantage / temperature - _log_pi(batch, agent, temperature), 1)


class GCL(Objective):
    """-E_E[r / T] + log E[exp(r / T) / pi(a | s)], the second over both halves; steps weigh c."""

    centred_within = math.inf

    def forward(self, batch: Batch, agent: QNetwork) -> Tensor:
        temperature, repeats = self.params.temperature, self.reward.absorbing_factor(batch)
        energy, weight = self.reward(batch) / temperature, repeats.chunk(2)[1]
        partition = (energy + repeats.log() - _log_pi(batch, agent, temperature)).logsumexp(0)
        return partition - weight @ energy.chunk(2)[1] / weight.sum()


class WAIL(Objective):
    """E_A[c r] - E_E[c r] + mean (r(e) - r(a) - |e - a|)+^2 / (4 eps): a regularised W1 dual."""

    sees = "obs_action"
    centred_within = 0.25  # On longer episodes it has little survival bias, and centring harms it.
    EPSILON = 0.05

    def forward(self, batch: Batch, agent: QNetwork) -> Tensor:
        features = self.reward.features(batch)
        r = self.reward.layers(features).tanh()
        own, expert = r.chunk(2)
        excess = (
            expert - own[:, None] - torch.cdist(features[: len(own)], features[len(own) :])
        ).relu()
        return _gap(self.reward.absorbing_factor(batch) * r) + excess.square().mean() / (
            4 * self.EPSILON
        )


OBJECTIVES = {kind.__name__.lower(): kind for kind in (Signed, Printed, GAIL, AIRL, GCL, WAIL)}


def margin_loss(q: Tensor, action: Tensor, demonstrated: Tensor, margin: float) -> Tensor:
    """max_b (Q(s, b) + margin [b is not demonstrated in s]) - Q(s, a), as [B].

    `q` and the mask `demonstrated` are [B, A].
    """
    return (q + margin * ~demonstrated).amax(1) - q.gather(1, action[:, None])[:, 0]


def _gap(values: Tensor) -> Tensor:
    own, expert = values.chunk(2)
    return own.mean() - expert.mean()


def _cross_entropy(expert_logit: Tensor, weight: Tensor | float) -> Tensor:
    own, expert = expert_logit.chunk(2)
    return (weight * softplus(torch.cat([own, -expert]))).mean()


@torch.no_grad()
def _log_pi(batch: Batch, agent: QNetwork, temperature: float) -> Tensor:
    q = agent.scores(agent(agent.inputs(batch["obs"]))) * float(agent.unit)
    log_pi = (q / temperature).log_softmax(1).gather(1, batch["action"][:, None])[:, 0]
    return log_pi.clamp_min(-5)  # Exploration takes actions that the softmax all but rules out.
