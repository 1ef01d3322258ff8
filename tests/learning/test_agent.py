import numpy as np
import pytest
import torch

import rayirl
from rayirl.agents.buffer import ReplayBuffer
from rayirl.agents.collector import Collector
from rayirl.agents.learner import Agent
from rayirl.agents.model import ReturnModel
from rayirl.agents.network import QNetwork
from rayirl.core.catalogue import ALGORITHMS
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import TabularMDP
from rayirl.errors import InputError
from rayirl.evaluation.exact import ExactSolution
from rayirl.evaluation.snapshots import select_snapshot
from rayirl.io import storage
from rayirl.nn.adam import Adam
from rayirl.nn.layers import Inputs
from rayirl.nn.weights import weights_of

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


class Loop:
    """The training loop without Ray."""

    def __init__(self, env, config=None, device="cpu", algorithm="flow_dqn", **params):
        self.env_spec = EnvSpec(id=env, config=config or {})
        self.params = ALGORITHMS[algorithm].params.parse(
            {"hidden": (32, 32), "warmup_steps": 200, "lr": 3e-3} | params
        )
        envs = [self.env_spec.make() for _ in range(8)]
        self.collector = Collector(envs, self.params.gamma, np.random.SeedSequence(0))
        torch.manual_seed(0)
        network = QNetwork(self.collector.encoding, self.collector.actions, self.params)
        self.agent = Agent(network.to(device), self.params, seed=0)

    def train(self, steps=None):
        for _ in range((steps or self.params.schedule_steps) // 128):
            fresh, _ = self.collector.collect(128, self.agent.network.explore, self.agent.epsilon)
            self.agent.learn(fresh)
        first = self.collector.first_action
        actions = range(first, first + self.collector.actions)
        weights = weights_of(self.agent.network)
        return ReturnModel(self.params, self.collector.encoding, actions, weights, self.env_spec)


@pytest.mark.parametrize(("scale", "layers"), [(0.01, 1), (-100, 1), (1, 2)])
def test_unequal_modes_in_any_units(scale, layers):
    config = {"reward_scale": scale}
    loop = Loop("rayirl/Modes-v0", config, schedule_steps=6000, epsilon_final=1, layers=layers)
    model = loop.train()
    assert model.returns(0, 3).cdf(3 * scale).item() == pytest.approx(
        0.8 if scale > 0 else 0.2, abs=0.05
    )
    metrics = ExactSolution(TabularMDP.of(loop.env_spec.make()), 0.99).compare(model).metrics()
    assert metrics["truth/w1"] < 0.25 * abs(scale)
    assert metrics["truth/optimal_value"] == pytest.approx(
        5 if scale == 1 else max(5 * scale, 1.8 * scale)
    )


def test_every_kind_of_space_is_learnt_saved_and_loaded(tmp_path):
    loop = Loop("sample_envs:Riddle", schedule_steps=2500, grad_clip=10)
    loop.train().save(tmp_path)
    model, env = rayirl.load(tmp_path), loop.env_spec.make()
    for seed in range(20):
        obs, _ = env.reset(seed=seed)
        assert model.act(obs) == obs["cue"]
        assert model.returns(obs, obs["cue"]).mean.item() == pytest.approx(1, abs=0.1)
    with pytest.raises(InputError, match="not one of -1 to 1"):
        model.returns(obs, 2)


@pytest.mark.parametrize(
    ("config", "discount"), [({"max_episode_steps": 3}, 0.5), ({"ends_at": 3}, 0)]
)
def test_the_last_step_keeps_its_true_observation(config, discount):
    env = EnvSpec(id="sample_envs:Counter", config=config).make()
    fresh, ended = Collector([env], 0.5, np.random.SeedSequence(0)).collect(4, None, epsilon=1)
    assert fresh["obs"].ravel().tolist() == [0, 1, 2, 0]
    assert fresh["next_obs"].ravel().tolist() == [1, 2, 3, 1]
    assert fresh["discount"].tolist() == [0.5, 0.5, discount, 0.5]
    assert fresh["running_return"].tolist() == [1, 1.5, 1.75, 1]
    assert ended == [(3, 3)]


@pytest.mark.parametrize("device", DEVICES)
def test_a_checkpoint_continues_bit_for_bit(tmp_path, device):
    unbroken, restored = (Loop("CartPole-v1", device=device, buffer_size=500) for _ in range(2))
    unbroken.train(768)
    state = {"agent": unbroken.agent.state(), "collector": unbroken.collector.state()}
    storage.write_checkpoint(tmp_path / "state", state)
    state = storage.read_checkpoint(tmp_path / "state")
    restored.agent.restore(state["agent"])
    restored.collector.restore(state["collector"])
    np.testing.assert_equal(*(weights_of(loop.train(512).network) for loop in (unbroken, restored)))


@pytest.mark.skipif("cuda" not in DEVICES, reason="needs a GPU")
@pytest.mark.parametrize("devices", [DEVICES, DEVICES[::-1]])
def test_a_checkpoint_moves_between_devices(devices):
    first, second = (Loop("CartPole-v1", device=device) for device in devices)
    first.train(768)
    second.agent.restore(first.agent.state())
    np.testing.assert_equal(second.agent.state(), first.agent.state())
    second.train(128)
    assert second.agent.buffer.columns["obs"].device.type == devices[1]


def test_an_env_that_cannot_be_replayed_starts_a_new_episode():
    collector = Loop("CartPole-v1").collector
    collector.collect(16, None, epsilon=1)
    state = collector.state()
    state["episodes"][0]["seed"] += 1
    with pytest.warns(UserWarning, match="new episode"):
        collector.restore(state)
    assert [len(episode.actions) for episode in collector.episodes] == [0] + [2] * 7


def test_a_late_jackpot_changes_the_unit_but_no_prediction():
    loop = Loop("rayirl/Modes-v0")
    before = loop.train(1024).returns(0).mean
    loop.agent._fit_unit(900.0)
    assert float(loop.agent.network.unit) == 180
    assert torch.allclose(loop.train(1).returns(0).mean, before, atol=1e-3)


def test_nothing_is_learnt_before_a_reward():
    loop = Loop("rayirl/Modes-v0", {"reward_scale": 0})
    assert loop.train(512).returns(0).mean.abs().max() < 1e-9
    assert (loop.agent.updates, loop.agent.epsilon) == (0, 1)


def test_inputs_have_no_scale_of_their_own():
    rows = torch.randn(100, 4) * torch.tensor([1e-8, 1, 1e6, 0]) + torch.tensor([0, 50, 0, 0.1])
    inputs = Inputs(Loop("CartPole-v1").collector.encoding)
    for part in rows.split(30):
        inputs.observe(part)
    assert inputs(rows).mean(0).tolist() == pytest.approx([0] * 4, abs=1e-4)
    assert inputs(rows).std(0, correction=0).tolist() == pytest.approx([1, 1, 1, 0], abs=1e-4)


@pytest.mark.parametrize("sizes", [[3, 3, 3], [1, 20], [5], [2]])
def test_the_buffer_keeps_the_newest(sizes):
    buffer, numbers = ReplayBuffer(5, torch.device("cpu")), torch.arange(sum(sizes))
    for part in numbers.split(sizes):
        buffer.add({"x": part})
    drawn = buffer.sample(200, torch.Generator().manual_seed(0))["x"]
    assert set(drawn.tolist()) == set(numbers[-5:].tolist())


def test_adam_against_torchs_whatever_the_gradients_layout():
    ours, theirs = torch.ones(3, 2), torch.ones(3, 2, requires_grad=True)
    adam, reference = Adam([ours]), torch.optim.Adam([theirs], lr=0.1)
    for theirs.grad in torch.randn(5, 3, 2, generator=torch.Generator().manual_seed(0)):
        adam.step([theirs.grad.T.contiguous().T], lr=0.1)
        reference.step()
    assert torch.allclose(ours, theirs)


def test_only_a_clearly_better_snapshot_is_exported():
    rng, played = np.random.default_rng(0), []

    def play(mean, part):
        played.extend(returns := rng.normal(mean, 1, 100)[part])
        return returns

    def chosen(true_mean, score=5.0):
        played.clear()
        earlier = [{"score": score, "weights": true_mean} for _ in range(3)]
        return select_snapshot({"weights": 0.0}, earlier, play)["weights"]

    assert np.mean([chosen(1e-9) != 0 for _ in range(500)]) < 0.02
    assert all(chosen(1.0) == 1.0 for _ in range(50))
    assert (chosen(-5.0, score=-5.0), len(played)) == (0.0, 30)
    assert (chosen(9.0), len(played)) == (9.0, 60)


def test_a_snapshot_does_not_win_by_a_rare_loss_that_it_happened_to_miss():
    """It earns 2 more as a rule, and loses 100 in one episode of twenty."""
    rng = np.random.default_rng(0)

    def play(is_risky, part):
        return (is_risky * (2 - 100.0 * (rng.random(100) < 0.05)))[part]

    def wins(peak):
        earlier = [{"score": 2, "weights": 1}]
        return sum(
            select_snapshot({"weights": 0}, earlier, play, peak)["weights"] for _ in range(200)
        )

    assert wins(peak=100) == 0 and wins(peak=0) > 20


def test_an_env_with_legal_oddities():
    loop = Loop("sample_envs:LunarLanderDice")
    model, env = loop.train(1_024), loop.env_spec.make()
    model.check_spaces(env.observation_space, env.action_space)
    assert ExactSolution.of(loop.env_spec, 0.9).compare(model).metrics()["truth/policy_value"] == 1
    assert model.act_batch([]) == []
    with pytest.raises(InputError, match=r"0\.05 is 5%"):
        model.returns(0, 1).icdf(5)


def test_a_bonus_that_has_not_faded_is_noted():
    loop = Loop("rayirl/Modes-v0", exploration="curiosity", schedule_steps=1_024)
    loop.train(256)
    assert "curiosity's bonus" in loop.agent.notes()[-1]
    loop.train(1_024)
    assert "curiosity's bonus" not in " ".join(loop.agent.notes())
