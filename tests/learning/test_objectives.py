"""Each inverse-RL objective: its value worked by hand, and that it learns. No Ray."""

from math import atanh, exp, log, pi

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from test_rewards import LAKE, POLE, Loop, demonstrate

import rayirl
from rayirl.data.demos.whole_episodes import of_played
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Episode, Evaluator
from rayirl.envs.solvable import find_mdp
from rayirl.envs.spec import EnvSpec
from rayirl.envs.transitions import Transitions
from rayirl.irl.centring import Centring
from rayirl.irl.cloning import Cloning
from rayirl.irl.lengths import length_notes
from rayirl.irl.maxent import MaxEnt
from rayirl.irl.metrics import IRLMetrics
from rayirl.irl.network import RewardNetwork, as_batch
from rayirl.irl.objectives import margin_loss
from rayirl.irl.params import CloningParams, MaxEntParams

SEEDS = [0, 1]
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


class Lock(gymnasium.Env):
    """In state s of 0 to 2, action s leads on, and any other ends the episode in state 3.

    From state 2 the right action ends it in state 4, or if `endless` leads back to state 0.
    """

    observation_space, action_space = spaces.Discrete(5), spaces.Discrete(3)

    def __init__(self, endless=False):
        self.after = [1, 2, 0 if endless else 4]

    def reset(self, *, seed=None, options=None):
        self.state = 0
        return 0, {}

    def step(self, action):
        self.state = self.after[action] if action == self.state else 3
        return self.state, 0.0, self.state >= 3, False, {}


def lock(algorithm, endless=False, **params):
    env_spec = EnvSpec(id=f"{__name__}:Lock", config={"endless": endless, "max_episode_steps": 30})
    played = Evaluator(env_spec, 1).play(lambda states: states, range(5), traced=True)
    demos = of_played("the expert", played, Encoding.of(Lock.observation_space))
    return Loop(env_spec, algorithm, demos=demos, **params)


def loss_of(algorithm, rewards=REWARDS, **params):
    agent = lock(algorithm, head="dqn", **params).agent
    objective, network = agent.objective, agent.network
    objective.reward.layers.forward = lambda features: torch.tensor(rewards).atanh()
    network.forward = lambda one_hot: (one_hot[:, :4] @ Q / float(network.unit))[..., None]
    if algorithm == "airl":
        objective.potential.forward = lambda one_hot: one_hot @ torch.tensor([0.3, 1, -1, 9, 9])
    return objective(as_batch(STEPS, 0.9), network).item()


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


def maxent(env_spec, seed=0, **params):
    params = MaxEntParams(**params)
    known = IRLMetrics(demonstrate(env_spec), params, env_spec, {}, None)
    table = find_mdp(env_spec.make())
    return MaxEnt(known.expert, known.encoding, known.actions, params, seed, *table), known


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


def cloning(obs, action, action_space, seed=0, **params):
    expert = Transitions(obs, action, obs, np.zeros(len(obs), bool))
    encoding = Encoding.of(spaces.Box(-9, 9, obs.shape[1:]))
    return Cloning(expert, encoding, Actions.of(action_space), CloningParams(**params), seed)


def test_the_cloning_loss_by_hand():
    obs = np.zeros((2, 1), np.float32)
    discrete = cloning(obs, np.array([1, 1]), spaces.Discrete(2), hidden=())
    discrete.network.last.bias.data = torch.tensor([0, log(3)])
    assert discrete.update(lr=0) == pytest.approx(-log(0.75))

    # Actions 1 and 5 lie 2 from the mean, under a Gaussian of 1.05 times their deviation of 2.
    box = cloning(obs, np.float32([[1], [5]]), spaces.Box(-9, 9, (1,)), hidden=())
    box.network.last.bias.data = torch.zeros(1)
    assert box.update(lr=0) == pytest.approx((2 / 2.1) ** 2 / 2 + log(2.1) + log(2 * pi) / 2)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("endless", [False, True], ids=["expert ends", "expert survives"])
@pytest.mark.parametrize("algorithm", ["dist_irl", "gail", "airl", "gcl", "wail"])
def test_the_reward_alone_teaches_the_experts_actions(algorithm, endless, seed):
    no_margin = {"margin_weight": 0} if algorithm == "dist_irl" else {}
    fast = {"schedule_steps": 1536, "lr": 3e-3, "reward_lr": 5e-3}
    model = lock(algorithm, endless, seed=seed, **fast, **no_margin).train()
    assert model.act_batch([0, 1, 2]) == [0, 1, 2]
    assert model.reward(2, 2, 0 if endless else 4, not endless) > model.reward(2, 0, 3, True)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_printed_loss_enlarges_the_experts_bellman_error_alone(seed):
    """It has no sign, so it cannot be asked to raise the expert's reward."""
    agent = lock("dist_irl", objective="printed", head="dqn", seed=seed).agent
    agent.network.forward = lambda features: torch.zeros(len(features), 3, 1)
    batch = as_batch(STEPS[[0, 0, 2, 2]], 0.9)
    optimizer = torch.optim.Adam(agent.objective.parameters(), 0.003)
    for _ in range(200):
        optimizer.zero_grad()
        agent.objective(batch, agent.network).backward()
        optimizer.step()
    own, _, expert, _ = agent.reward(batch).abs().tolist()
    assert own < 0.2 < 0.8 < expert


@pytest.mark.parametrize("seed", SEEDS)
def test_the_margin_alone_teaches_the_experts_actions(seed):
    settings = {"reward_lr": 1e-9, "margin": 0.1, "margin_weight": 1, "margin_pause": (0, 0)}
    loop = lock("dist_irl", seed=seed, schedule_steps=1024, lr=3e-3, **settings)
    assert loop.train().act_batch([0, 1, 2]) == [0, 1, 2]


@pytest.mark.parametrize("seed", SEEDS)
def test_maxent_recovers_the_lakes_reward(seed):
    learner, known = maxent(LAKE, seed, gamma=0.9)
    for _ in range(60):
        learner.update(lr=0.03)
    policy, reward = learner.export()
    assert known.of_reward(reward)["irl/replanned_return"] == pytest.approx(1)
    assert known.benchmark.score(policy.greedy(known.benchmark.rows)) == pytest.approx(1)


@pytest.mark.parametrize("seed", SEEDS)
def test_cloning_learns_discrete_and_continuous_actions(seed):
    obs, unseen = np.linspace(-1, 1, 40, dtype=np.float32)[:, None], np.float32([[-0.5], [0.5]])
    for action, space, expected in [
        ((obs[:, 0] > 0).astype(int), spaces.Discrete(2), [0, 1]),
        (3 + 2 * obs, spaces.Box(-9, 9, (1,)), [2, 4]),
    ]:
        learner = cloning(obs, action, space, seed, hidden=(16,))
        for _ in range(200):
            learner.update(lr=0.005)
        assert learner.network.greedy(unseen).ravel() == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("algorithm", ["gail", "gcl", "wail"])
def test_an_expert_that_falls_at_once_is_not_outlived(algorithm, tmp_path):
    demos, settings = demonstrate(POLE, 20), {"hidden": (32, 32), "warmup_steps": 500}
    model = Loop(POLE, algorithm, demos=demos, gamma=0.99, schedule_steps=5000, **settings).train()
    played = Evaluator(POLE, 10).play(model.act_batch, range(100, 110))
    assert np.mean([len(each.rewards) for each in played]) < 1.3 * demos.lengths.mean()

    model.save(tmp_path)
    step = (played[0].first_obs, 1, played[0].last_obs, True)
    assert rayirl.load(tmp_path).reward(*step) == model.reward(*step)
    assert model.reward.baseline != 0


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("algorithm", ["gail", "gcl"])
def test_a_centred_reward_does_not_favour_ending_early(algorithm, seed):
    fast = {"schedule_steps": 1536, "lr": 3e-3, "reward_lr": 5e-3}
    model = lock(algorithm, endless=True, seed=seed, gamma=0.99, **fast).train()
    assert model.act_batch([0, 1, 2]) == [0, 1, 2]


@pytest.mark.parametrize(("length", "repeats"), [(5, 10), (200, 40), (1000, 100), (None, 100)])
def test_centring_by_hand(length, repeats):
    """The expert's steps earn 0.5, and its terminal one 0.8. State 3 would earn -0.9."""
    encoding, actions = Encoding.of(Lock.observation_space), Actions.of(Lock.action_space)
    reward = RewardNetwork(encoding, actions, "next_obs", (), 0.99)
    (layer,) = reward.layers
    layer.weight.data = torch.tensor([[0, 0.5, 0.8, -0.9, 0, 0]]).atanh()
    layer.bias.data = torch.zeros(1)
    states = np.float32([[1], [2], [3]])
    steps = Transitions(states, np.zeros(3, int), states, np.array([False, True, True]))
    Centring(reward, as_batch(steps[[0] * (length - 1) + [1] if length else [0]], 0.99)).update()

    expected = pytest.approx([0, 0.3 * repeats, -repeats], abs=1e-3)
    assert reward.rewards(as_batch(steps, 0.99)).tolist() == expected
    assert reward.export().rewards(steps).tolist() == expected
    assert reward.export().rewards(steps, gamma=0.5) == pytest.approx([0, 0.6, -2], abs=1e-5)


@pytest.mark.parametrize(
    ("lengths", "fault"),
    [([9, 10, 11], None), ([9, 9, 200], None), ([30, 35], "survival"), ([3, 4], "ending early")],
)
def test_a_note_names_episodes_of_the_wrong_length(lengths, fault):
    played = [Episode(None, None, [1.0] * length, terminated=True) for length in lengths]
    notes = length_notes(demonstrate(POLE), played)
    assert [f"favours {fault}." in note for note in notes] == ([True] if fault else [])
