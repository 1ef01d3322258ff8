"""A network that predicts the distribution of an env's next observation, reward and end."""

import math

import torch
from torch import Generator, Tensor, nn
from torch.nn.functional import cross_entropy, one_hot, softplus

from rayirl.envs.encoding import Encoding
from rayirl.envs.transitions import Transitions
from rayirl.nn.devices import draw
from rayirl.nn.layers import MLP, ObservationNormalizer, chosen

HIDDEN, COMPONENTS, MIN_STD = (128, 128), 4, 1e-3
REWARD_BINS, SMALLEST_REWARD, BIN_WIDTH = 201, 1e-4, 0.25
"""Rewards are binned by asinh(reward / SMALLEST_REWARD), so a bin spans about a factor of 1.3."""


class TransitionModel(nn.Module):
    """A distribution p(s' | s, a) p(reward, terminated | s, a, s').

    The first factor is a mixture. In each component, the change of a numeric entry is Gaussian,
    and a categorical entry has a distribution of its own. The second factor is categorical over
    outcomes: the pairs of a reward's bin and a terminated flag that have occurred. A bin gives the
    mean of its rewards, which is exact where the env has few. A regressed reward would be slightly
    wrong on every step, and those errors add up over the horizon.
    """

    counts: Tensor
    totals: Tensor
    """[2 REWARD_BINS]: how often each outcome has occurred, and the sum of its rewards."""

    def __init__(self, encoding: Encoding, actions: int) -> None:
        super().__init__()
        self.actions, self.numbers = actions, encoding.numbers
        self.widths = [1, self.numbers, self.numbers, *encoding.categories]
        self.next_obs = MLP(encoding.features + actions, HIDDEN, COMPONENTS * sum(self.widths))
        self.outcome = MLP(2 * encoding.features + actions, HIDDEN[:1], 2 * REWARD_BINS)
        self.next_obs.scale_outputs(0.1)
        for name in ("counts", "totals"):
            self.register_buffer(name, torch.zeros(2 * REWARD_BINS, dtype=torch.float64))

    def observe(self, steps: Transitions[Tensor]) -> None:
        """Count the outcomes of new transitions, which are on the CPU."""
        rewards = torch.zeros(len(steps)) if steps.reward is None else steps.reward
        outcomes, places = _outcomes(steps).unique(return_inverse=True)
        for total, weights in ((self.counts, None), (self.totals, rewards.double())):
            total[outcomes.to(total.device)] += places.bincount(weights).to(total.device)

    def loss(self, steps: Transitions[Tensor], normalizer: ObservationNormalizer) -> Tensor:
        """Return the mean negative log-likelihood of real transitions, up to a constant."""
        inputs = self._inputs(normalizer(steps.obs), steps.action)
        log_weights, mean, std, categories = self._mixture(inputs)
        change = (steps.next_obs - steps.obs)[:, None, : self.numbers] * normalizer.gain
        log_p = log_weights - (((change - mean) / std).square() / 2 + std.log()).sum(-1)
        for column, logits in enumerate(categories, self.numbers):
            log_p = log_p + chosen(logits.log_softmax(-1).mT, steps.next_obs[:, column].long())
        logits = self._outcome_logits(inputs, normalizer(steps.next_obs))
        return cross_entropy(logits, _outcomes(steps)) - log_p.logsumexp(1).mean()

    @torch.no_grad()
    def sample(
        self, obs: Tensor, action: Tensor, normalizer: ObservationNormalizer, generator: Generator
    ) -> Transitions[Tensor]:
        """Simulate one step from each observation."""
        inputs = self._inputs(normalizer(obs), action)
        log_weights, mean, std, categories = self._mixture(inputs)
        component = _sample(log_weights, generator)
        noise = draw(torch.randn, (len(obs), self.numbers), generator=generator, device=obs.device)
        change = chosen(mean, component) + chosen(std, component) * noise
        numbers = obs[:, : self.numbers] + change * normalizer.variance.sqrt().float()
        indices = [_sample(chosen(each, component), generator)[:, None] for each in categories]
        next_obs = torch.cat([numbers, *indices], 1)
        outcome = _sample(self._outcome_logits(inputs, normalizer(next_obs)), generator)
        reward = (self.totals / self.counts)[outcome].float()
        return Transitions(obs, action, next_obs, outcome >= REWARD_BINS, reward)

    def _inputs(self, features: Tensor, action: Tensor) -> Tensor:
        return torch.cat([features, one_hot(action, self.actions)], 1)

    def _mixture(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor, list[Tensor]]:
        """Return log weights [B, K], means and stds [B, K, numbers], and logits [B, K, values]."""
        outputs = self.next_obs(inputs).view(len(inputs), COMPONENTS, -1)
        weights, mean, spread, *categories = outputs.split(self.widths, -1)
        return weights[..., 0].log_softmax(1), mean, softplus(spread - 1) + MIN_STD, categories

    def _outcome_logits(self, inputs: Tensor, next_features: Tensor) -> Tensor:
        logits = self.outcome(torch.cat([inputs, next_features], 1))
        return logits.masked_fill(self.counts == 0, -math.inf)


def _outcomes(steps: Transitions[Tensor]) -> Tensor:
    """Return the index [B] of each step's reward bin and terminated flag."""
    half, first = REWARD_BINS // 2, REWARD_BINS * steps.terminated
    if steps.reward is None:  # The reward is a learnt one.
        return first + half
    bins = ((steps.reward / SMALLEST_REWARD).asinh() / BIN_WIDTH).round().clamp(-half, half)
    return first + half + bins.long()


def _sample(logits: Tensor, generator: Generator) -> Tensor:
    """Sample an index [B] from each row of logits, by inverting its cumulative distribution."""
    cumulative = logits.softmax(-1).cumsum(-1)
    level = 1 - draw(torch.rand, (len(logits), 1), generator=generator, device=logits.device)
    return (cumulative < level * cumulative[:, -1:]).sum(-1)
