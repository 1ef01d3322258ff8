"""Rewards and their evidence, against values worked by hand. No Ray."""

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from test_agent import DEVICES

import rayirl
from rayirl.agents.collector import Collector
from rayirl.agents.model import ReturnModel
from rayirl.agents.network import QNetwork
from rayirl.core.catalogue import ALGORITHMS
from rayirl.data.demos.table_files import write_table
from rayirl.data.demos.whole_episodes import of_played
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import TabularMDP
from rayirl.io import storage
from rayirl.irl import holdout
from rayirl.irl.distances import Coverage, state_distance
from rayirl.irl.learner import Imitator
from rayirl.irl.maxent import SoftPlanner
from rayirl.irl.metrics import IRLMetrics
from rayirl.irl.model import IRLModel
from rayirl.irl.network import as_batch
from rayirl.nn.weights import weights_of

LAKE = EnvSpec(id="FrozenLake-v1", config={"is_slippery": False})
SLIPPERY = TabularMDP.of(gymnasium.make("FrozenLake-v1"))
POLE = EnvSpec(id="CartPole-v1")
LEARNERS = [("dist_irl", {}), ("dist_irl", {"objective": "printed"})]
LEARNERS += [("dist_irl", {"head": head, "n_step": 2}) for head in ("dqn", "c51", "qr_dqn", "iqn")]
LEARNERS += [(name, {}) for name in ("gcl", "gail", "airl", "wail")]


def demonstrate(env_spec, count=5):
    """Optimal where there is a table; otherwise always action 1."""
    evaluator = Evaluator(env_spec, 1)
    table = TabularMDP.of(evaluator.envs[0])
    best = table and table.q_values(0.9).argmax(1).tolist()
    played = evaluator.play(lambda seen: [best[seen[0]] if table else 1], range(count), traced=True)
    return of_played("the expert", played, Encoding.of(evaluator.envs[0].observation_space))


class Loop:
    def __init__(
        self,
        env_spec,
        algorithm="dist_irl",
        wrap=lambda env: env,
        device="cpu",
        demos=None,
        seed=0,
        **params,
    ):
        small = {"gamma": 0.9, "hidden": (32,), "warmup_steps": 100, "schedule_steps": 512}
        self.params = ALGORITHMS[algorithm].params.parse(small | params)
        self.evidence = known = IRLMetrics(
            demos or demonstrate(env_spec), self.params, env_spec, {}, None
        )
        envs = [wrap(env_spec.make()) for _ in range(8)]
        self.collector = Collector(envs, self.params.gamma, np.random.SeedSequence(seed))
        torch.manual_seed(seed)
        network = QNetwork(known.encoding, known.actions.count, self.params)
        self.agent = Imitator(network.to(device), self.params, seed)
        self.agent.watch(known.trained_on, known.encoding, known.actions)

    def train(self):
        agent, known = self.agent, self.evidence
        for _ in range(self.params.schedule_steps // 128):
            agent.learn(self.collector.collect(128, agent.network.greedy, agent.epsilon)[0])
        actions = range(known.actions.start, known.actions.start + known.actions.count)
        model = ReturnModel(self.params, known.encoding, actions, weights_of(agent.network))
        return IRLModel.of(model, agent.reward.export())


@pytest.mark.parametrize("device", DEVICES)
def test_the_lakes_reward_is_recovered(device):
    loop = Loop(LAKE, device=device, schedule_steps=8000, lr=3e-3, reward_lr=3e-3)
    model = loop.train()
    evidence = loop.evidence.of_reward(model.reward)
    assert evidence["irl/replanned_return"] == pytest.approx(1)
    assert evidence["irl/rank"] > 0.5
    assert model.reward(14, 2, 15, True) > 0 > model.reward(4, 2, 5, True)
    policy = model.network.greedy(loop.evidence.benchmark.rows)
    assert loop.evidence.benchmark.score(policy) == pytest.approx(1)


@pytest.mark.parametrize("weight", [0, 0.1])
def test_only_the_margin_tells_twin_actions_apart(weight):
    loop = Loop(EnvSpec(id="rayirl/TwinActions-v0"), schedule_steps=4096, margin_weight=weight)
    other, experts = loop.train().returns(0).mean.tolist()
    assert (experts - other > 0.08) == (weight > 0)


@pytest.mark.parametrize(("algorithm", "params"), LEARNERS)
def test_the_envs_reward_never_reaches_training(algorithm, params):
    rng = np.random.default_rng(0)

    def noisy(env):
        return gymnasium.wrappers.TransformReward(env, lambda _: 1e3 * rng.normal())

    loops = Loop(POLE, algorithm, **params), Loop(POLE, algorithm, noisy, **params)
    np.testing.assert_equal(*(loop.train().stored() for loop in loops))
    assert loops[0].agent.updates > 50


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("algorithm", ["dist_irl", "airl", "gail"])
def test_a_checkpoint_continues_bit_for_bit(algorithm, device, tmp_path):
    unbroken, restored = (Loop(POLE, algorithm, device=device, gamma=0.99) for _ in range(2))
    unbroken.train()
    storage.write_checkpoint(tmp_path / "state", unbroken.agent.state())
    restored.agent.restore(storage.read_checkpoint(tmp_path / "state"))
    assert restored.agent.reward.baseline == unbroken.agent.reward.baseline
    restored.collector.restore(unbroken.collector.state())
    np.testing.assert_equal(unbroken.train().stored(), restored.train().stored())


@pytest.mark.parametrize("algorithm", ["dist_irl", "gail"])
@pytest.mark.parametrize("env", ["CartPole-v1", "sample_envs:Riddle"])
def test_one_transition_gets_one_reward(algorithm, env, tmp_path):
    """From the file in training, from a rollout, and from the reloaded model."""
    env_spec = EnvSpec(id=env)
    loop = Loop(env_spec, algorithm)
    loop.train().save(tmp_path)
    write_table(demonstrate(env_spec, 1), tmp_path / "demos.csv")
    steps = IRLMetrics(
        rayirl.read_demos(tmp_path / "demos.csv"), loop.params, env_spec, {}, None
    ).expert
    from_file = loop.agent.reward.rewards(as_batch(steps, 0.9)).tolist()

    model, env = rayirl.load(tmp_path), rayirl.LearntReward(env_spec.make(), tmp_path)
    obs, _ = env.reset(seed=0)
    for expected in from_file:
        after, paid, terminated, _, info = env.step(1)
        assert paid == model.reward(obs, 1, after, terminated) == pytest.approx(expected, abs=1e-5)
        assert info["env_reward"] in (0, 1)
        before, obs = obs, after
    assert model.reward(before, 1, obs, True, gamma=0.5) == pytest.approx(paid / 5)
    with pytest.raises(rayirl.InputError, match="below 1"):
        model.reward(before, 1, obs, True, gamma=1)


@given(st.integers(0, 1000), st.floats(0.1, 100))
def test_distances_ignore_scale_and_shaping(seed, scale):
    coverage, used = Coverage.of_table(SLIPPERY, 0.9), SLIPPERY.reachable_entries()
    reward, potential = np.random.default_rng(seed).normal(size=(2, 16))
    first = reward[SLIPPERY.next_state]
    later = 0.9 * potential[SLIPPERY.next_state] * ~SLIPPERY.terminated
    shaped = scale * first + later - potential[:, None, None]
    for distance in (coverage.epic, coverage.starc):
        assert distance(first[used], shaped[used]) == pytest.approx(0, abs=1e-5)
        assert distance(first[used], -shaped[used]) == pytest.approx(1, abs=1e-5)


def test_the_state_distance_runs_from_0_to_1():
    encoding, rng = Encoding.of(gymnasium.spaces.Discrete(3)), np.random.default_rng(0)
    mixed, apart = np.float32([[0], [1]]), np.float32([[2]])
    assert state_distance(mixed, mixed, encoding, rng) == pytest.approx(0)
    assert state_distance(mixed[:1], apart, encoding, rng) == pytest.approx(1)
    assert state_distance(mixed, apart, encoding, rng) == pytest.approx(0.75)


def test_exact_evidence():
    evidence = Loop(LAKE).evidence
    benchmark = evidence.benchmark
    assert benchmark.score(np.full((16, 4), 0.25)) == pytest.approx(0)
    assert benchmark.random + benchmark.span == pytest.approx(0.9**5)
    assert benchmark.replanned(benchmark.table) == pytest.approx(1)
    assert benchmark.agreement(np.ones(16, int), evidence.expert) == 0.5  # Three of six go down.


def test_the_maxent_gradient_against_finite_differences():
    rng = np.random.default_rng(0)
    reward, counts, direction = rng.random((3, 16, 4))

    def likelihood(step):
        planner = SoftPlanner(SLIPPERY, 0.9)
        for _ in range(2):
            planner.solve(reward + step * direction)
        return (counts * planner.log_pi).sum(), (planner.gradient(counts) * direction).sum()

    slope = (likelihood(1e-4)[0] - likelihood(-1e-4)[0]) / 2e-4
    assert likelihood(0)[1] == pytest.approx(slope, rel=1e-4)


def test_held_out_steps_and_their_likelihood():
    episode = np.repeat(np.arange(20), 5)
    held = holdout.held_out(episode, 0.1)
    assert (held.sum(), len(set(episode[held]))) == (10, 2)
    assert not holdout.held_out(np.zeros(500, int), 0.5)[-1]
    values, actions = np.tile([1.0, 0.0], (400, 1)), np.tile([0, 0, 0, 1], 100)
    found = holdout.log_likelihood(values, actions, holdout.sharpness(values, actions))
    assert found == pytest.approx(0.75 * np.log(0.75) + 0.25 * np.log(0.25), abs=0.005)
