"""Each inverse-RL objective, against a value worked by hand."""

from math import atanh, exp, log, pi

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from imitation import Lock, cloning, lock_loop, maxent
from loops import LAKE, learner_of

from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.tabular import TabularMDP
from rayirl.envs.transitions import Transitions
from rayirl.irl.centring import Centring
from rayirl.irl.losses import margin_loss
from rayirl.irl.maxent import SoftPlanner
from rayirl.irl.network import RewardNetwork

# Two steps of the agent, then two of the expert. The second of each is terminal: c = 10.
STEPS = Transitions(
    obs=np.float32([[0], [1], [0], [2]]),
    action=np.array([0, 1, 1, 2]),
    next_obs=np.float32([[1], [3], [2], [3]]),
    terminated=np.array([False, True, False, True]),
)
REWARDS = [0.5, -0.2, 0.1, 0.4]
Q = torch.tensor([[log(2), 0, 0], [0, log(3), 0], [0, 0, log(6)], [0, 0, 0]])
# At temperature 0.5, softmax(Q) gives the four actions taken these probabilities.
PI = [4 / 6, 9 / 11, 1 / 6, 36 / 38]


def loss_of(algorithm, rewards=REWARDS, **params):
    """The objective on STEPS, where the reward network gives `rewards` and the Q-network `Q`."""
    learner = learner_of(lock_loop(algorithm, head="dqn", **params))
    source, network = learner.rewards, learner.network
    network.return_scale.fill_(1)
    source.network.layers.forward = lambda features: torch.tensor(rewards).atanh()[:, None]
    network.forward = lambda one_hot: (one_hot[:, :4] @ Q)[..., None]
    if source.potential:
        source.potential.forward = lambda one_hot: one_hot @ torch.tensor([[0.3, 1, -1, 9, 9]]).T
    return source.loss(STEPS.map(torch.tensor)).item()


def test_the_signed_loss_by_hand():
    agent, expert = (0.5 + 0.125 - 2 + 0.02) / 2, (0.1 - 0.005 + 4 - 0.08) / 2
    assert loss_of("dist_irl") == pytest.approx(agent - expert)


def test_the_printed_loss_by_hand():
    """Between point masses the Cramér distance is |Q(s, a) - (c r + gamma max Q(s'))|."""
    agent = abs(log(2) - (0.5 + 0.9 * log(3))) + abs(log(3) + 2)
    expert = abs(0 - (0.1 + 0.9 * log(6))) + abs(log(6) - 4)
    assert loss_of("dist_irl", objective="printed") == pytest.approx((agent - expert) / 2, abs=1e-5)


def test_the_gail_loss_by_hand():
    """D = (1 + r) / 2 is 0.75, 0.4, 0.55 and 0.7."""
    expected = -(log(0.25) + 10 * log(0.6) + log(0.55) + 10 * log(0.7)) / 4
    assert loss_of("gail") == pytest.approx(expected)


def test_the_airl_loss_by_hand():
    """D = exp(f / T) / (exp(f / T) + pi), with f = c r + gamma h(s') - h(s)."""
    f = [0.5 + 0.9 - 0.3, -2 - 1, 0.1 - 0.9 - 0.3, 4 + 1]
    d = [exp(2 * each) / (exp(2 * each) + p) for each, p in zip(f, PI, strict=True)]
    expected = -(log(1 - d[0]) + log(1 - d[1]) + log(d[2]) + log(d[3])) / 4
    assert loss_of("airl", temperature=0.5) == pytest.approx(expected)


def test_the_gcl_loss_by_hand():
    partition = exp(1) / PI[0] + 10 * exp(-0.4) / PI[1] + exp(0.2) / PI[2] + 10 * exp(0.8) / PI[3]
    expected = log(partition) - (0.2 + 10 * 0.8) / 11
    assert loss_of("gcl", temperature=0.5) == pytest.approx(expected)


def test_the_wail_loss_by_hand():
    """Of four pairs, one gains more than its distance: the first steps, sqrt(2) apart."""
    gap, penalty = (-0.9 - 2) / 2 - (0.8 + 4) / 2, (1.7 - 2**0.5) ** 2 / 4 / (4 * 0.05)
    assert loss_of("wail", [-0.9, -0.2, 0.8, 0.4]) == pytest.approx(gap + penalty)


def test_the_margin_by_hand():
    q = torch.tensor([[1.0, 0.95, 0.0], [1.0, 1.5, 0.0], [1.0, 0.5, 0.0]])
    shown = torch.tensor([[1, 0, 0], [1, 1, 0], [1, 0, 0]]).bool()
    lag = margin_loss(q, torch.zeros(3).long(), shown, 0.1)
    assert lag.tolist() == pytest.approx([0.05, 0.5, 0])


def test_the_maxent_loss_by_hand():
    """One of four actions reaches the goal; the others stay, for no reward. Gamma is 0.5.

    If the first has probability 1/2, then V = V / 2 + log 6, and its Q = V - log 2 = log 18.
    That Q is also 2 r / T, plus log 4 for the entropy of the absorbing state.
    """
    learner, _ = maxent(LAKE.with_config({"desc": ["SG"]}), gamma=0.5, temperature=0.2)
    (layer,) = learner.reward.layers
    layer.weight.data, layer.bias.data = (
        torch.tensor([[0, atanh(0.1 * log(4.5)), 0]]),
        torch.zeros(1),
    )
    assert learner.update(lr=0) == pytest.approx(log(2), abs=1e-4)


def test_the_cloning_loss_by_hand():
    obs = np.zeros((2, 1), np.float32)
    discrete = cloning(obs, np.array([1, 1]), spaces.Discrete(2), hidden=())
    discrete.network.last.bias.data = torch.tensor([0, log(3)])
    assert discrete.update(lr=0) == pytest.approx(-log(0.75))

    # Actions 1 and 5 lie 2 from the mean, under a Gaussian of 1.05 times their deviation of 2.
    box = cloning(obs, np.float32([[1], [5]]), spaces.Box(-9, 9, (1,)), hidden=())
    box.network.last.bias.data = torch.zeros(1)
    assert box.update(lr=0) == pytest.approx((2 / 2.1) ** 2 / 2 + log(2.1) + log(2 * pi) / 2)


@pytest.mark.parametrize(("length", "factor"), [(5, 10), (200, 40), (1000, 100), (None, 100)])
def test_centring_by_hand(length, factor):
    """The expert's steps earn 0.5, and its terminal one 0.8. State 3 would earn -0.9."""
    encoding, actions = Encoding.of(Lock.observation_space), Actions.of(Lock.action_space)
    reward = RewardNetwork(encoding, actions, "next_obs", (), 0.99)
    (layer,) = reward.layers
    layer.weight.data = torch.tensor([[0, 0.5, 0.8, -0.9, 0, 0]]).atanh()
    layer.bias.data = torch.zeros(1)
    states = np.float32([[1], [2], [3]])
    steps = Transitions(states, np.zeros(3, int), states, np.array([False, True, True]))
    Centring(reward, steps[[0] * (length - 1) + [1] if length else [0]].map(torch.tensor)).update()

    expected = pytest.approx([0, 0.3 * factor, -factor], abs=1e-3)
    assert reward.rewards(steps.map(torch.tensor)).tolist() == expected
    assert reward.export().rewards(steps).tolist() == expected
    assert reward.export().rewards(steps, gamma=0.5) == pytest.approx([0, 0.6, -2], abs=1e-5)


def test_the_maxent_gradient_against_finite_differences():
    rng = np.random.default_rng(0)
    reward, counts, direction = rng.random((3, 16, 4))

    def likelihood(step):
        planner = SoftPlanner(TabularMDP.of(gymnasium.make("FrozenLake-v1")), 0.9)
        for _ in range(2):
            planner.solve(reward + step * direction)
        return (counts * planner.log_pi).sum(), (planner.gradient(counts) * direction).sum()

    derivative = (likelihood(1e-4)[0] - likelihood(-1e-4)[0]) / 2e-4
    assert likelihood(0)[1] == pytest.approx(derivative, rel=1e-4)
