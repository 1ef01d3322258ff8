"""What every head must do, the options that they share, risk, exploration and images."""

import math

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from test_agent import DEVICES, Loop

import rayirl
from rayirl.agents import backprop
from rayirl.agents.collector import Collector
from rayirl.agents.exploration_models import upper_spread
from rayirl.agents.network import QNetwork
from rayirl.agents.params import HEAD_PARAMS, DQNParams
from rayirl.agents.replay import Replay
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import TabularMDP
from rayirl.evaluation.calibration import Calibration
from rayirl.io import storage
from rayirl.nn.weights import weights_of
from rayirl.returns.atoms import Atoms
from rayirl.returns.distribution import ReturnDistribution
from rayirl.returns.losses import project, quantile_loss
from rayirl.returns.risk import Risk
from rayirl.service.sweep import check

CPU = torch.device("cpu")
OPTIONS = {"double_q": True, "dueling": True, "n_step": 3, "prioritised_replay": True}
every_head = pytest.mark.parametrize("algorithm", HEAD_PARAMS)


@pytest.mark.parametrize("algorithm", ["flow_dqn", "dqn", "c51", "qr_dqn"])
@pytest.mark.parametrize("options", [{"hidden": []}, {"hidden": [7, 5], "dueling": True}])
@pytest.mark.parametrize("device", DEVICES)
def test_the_written_out_gradient_is_autograds(algorithm, options, device):
    torch.manual_seed(0)
    params, space = HEAD_PARAMS[algorithm](**options), gymnasium.spaces.Box(0, 1, (4,))
    network = QNetwork(Encoding.of(space), 3, params).to(device)
    head, (features, weight) = (
        network.head,
        (torch.randn(6, 4).to(device), torch.rand(6).to(device)),
    )
    head.prepare(-5, 5, 1)
    taken = torch.randint(3, (6, 1, 1)).expand(-1, 1, head.shape[1]).to(device)
    with torch.no_grad():
        targets = head.targets(network(features)[:, 0], features[:, 0], weight, torch.Generator())
    losses = head.loss(network(features).gather(1, taken).squeeze(1), targets)
    expected = losses.detach(), list(torch.autograd.grad(losses, network.own_parameters(), weight))
    torch.testing.assert_close(
        backprop.gradients(network, features, taken, targets, weight), expected
    )


def test_the_projection_by_hand():
    values = torch.tensor([[0.5, 2.0, 9.0], [-3.0, 1.0, 5.5]])
    masses = torch.tensor([[0.2, 0.3, 0.5], [0.1, 0.4, 0.5]])
    projected = project(values, masses, torch.tensor([0.0, 2, 4, 6]))
    np.testing.assert_allclose(projected, [[0.15, 0.35, 0, 0.5], [0.3, 0.2, 0.125, 0.375]], 1e-6)


def test_the_quantile_loss_by_hand():
    x, y = torch.tensor([[1.0, 3.0]], requires_grad=True), torch.tensor([[0.0, 2.0, 5.0]])
    loss = quantile_loss(x, torch.tensor([0.25, 0.75]), y)
    assert loss.item() == pytest.approx((0.75 + 0.25 + 1 + 0.75 + 0.25 + 1.5) / 6)
    (gradient,) = torch.autograd.grad(loss, x)
    assert gradient.tolist() == [pytest.approx([(1 / 3 - 0.25) / 2, (2 / 3 - 0.75) / 2])]


@given(st.integers(1, 4), st.integers(1, 7), st.integers(2, 9))
def test_both_against_their_definitions(batch, count, targets):
    generator = torch.Generator().manual_seed(batch)
    x, y = (torch.rand(batch, size, generator=generator) for size in (count, targets))
    levels, gaps = torch.rand(count, generator=generator), y[:, None] - x[..., None]
    pairs = (gaps * (levels[:, None] - (gaps < 0).float())).mean((1, 2))
    assert torch.allclose(quantile_loss(x, levels, y.sort().values), pairs, atol=1e-6)
    support = torch.linspace(0, 1, targets)
    projected = project(x, torch.full_like(x, 1 / count), support)
    assert torch.allclose(projected @ support, x.mean(1), atol=1e-6)


class Gaussian(ReturnDistribution):
    def icdf(self, value):
        return 3 + 2 * torch.special.ndtri(value)


@pytest.mark.parametrize(
    ("risk", "of_gaussian", "of_coin"),
    [
        (Risk("mean", 1), 3, 8),
        (Risk("cvar", 0.25), 3 - 2 * norm.pdf(norm.ppf(0.25)) / 0.25, 2),
        (Risk("wang", -0.5), 2, 10 * norm.cdf(norm.ppf(0.8) - 0.5)),
        (Risk("mean_variance", 0.5), 1, 0),
    ],
)
def test_risk_measures_against_closed_forms(risk, of_gaussian, of_coin):
    assert risk(Gaussian(torch.zeros(()))).item() == pytest.approx(of_gaussian, abs=0.005)
    coin = Atoms(torch.tensor([0.0, 10]), torch.tensor([0.2, 0.8]))
    assert risk(coin).item() == pytest.approx(of_coin, abs=1e-5)


@every_head
@pytest.mark.parametrize("device", DEVICES)
def test_a_two_outcome_bandit_is_recovered_and_stored(algorithm, device, tmp_path):
    settings = {"schedule_steps": 6000, "epsilon_final": 1, "lr": 5e-3}
    loop = Loop("rayirl/Bimodal-v0", device=device, algorithm=algorithm, **settings)
    loop.train().save(tmp_path)
    model = rayirl.load(tmp_path)
    z = model.returns(0)
    assert (model.act(0), z.batch_shape, z.sample((3,)).shape) == (1, (2,), (3, 2))
    assert z.mean.tolist() == pytest.approx([3, 5.5], abs=0.25)
    assert torch.allclose(z.cvar(1), z.mean, atol=0.01)
    if algorithm != "dqn":
        ends = z.quantiles(torch.tensor([0.25, 0.75]))
        np.testing.assert_allclose(ends, [[1, 3], [5, 8]], atol=0.2)
        assert z.cdf(z.mean).tolist() == pytest.approx([0.5, 0.5], abs=0.06)
    loop.agent._fit_unit(1000.0)
    assert torch.allclose(loop.train(1).returns(0).mean, z.mean, atol=1e-2)


@every_head
@pytest.mark.parametrize("options", [{}, OPTIONS], ids=["plain", "options"])
def test_a_time_limit_bootstraps(algorithm, options):
    settings = {"gamma": 0.5, "schedule_steps": 2000, "target_every": 8, "lr": 0.01} | options
    loop = Loop("sample_envs:Constant", {"max_episode_steps": 2}, algorithm=algorithm, **settings)
    model = loop.train()
    assert model.returns(0, 0).mean.item() == pytest.approx(2, abs=0.05)
    assert (
        Calibration.of(model, Evaluator(loop.env_spec, 2).play(model.act_batch, range(4))).w1 < 0.2
    )


@pytest.mark.parametrize(
    ("env", "algorithm", "params"),
    [
        ("CartPole-v1", "c51", OPTIONS | {"exploration": "thompson"}),
        ("CartPole-v1", "iqn", {"exploration": "optimism", "risk": "wang"}),
        ("CartPole-v1", "dqn", {"exploration": "curiosity", "n_step": 2}),
        ("sample_envs:Blinker", "qr_dqn", OPTIONS),
    ],
)
def test_a_checkpoint_holds_every_option(env, algorithm, params, tmp_path):
    first, second = (Loop(env, algorithm=algorithm, buffer_size=300, **params) for _ in range(2))
    first.train(512)
    storage.write_checkpoint(tmp_path / "state", first.agent.state())
    second.agent.restore(storage.read_checkpoint(tmp_path / "state"))
    second.collector.restore(first.collector.state())
    np.testing.assert_equal(*(weights_of(loop.train(256).network) for loop in (first, second)))


@pytest.mark.parametrize(("config", "end"), [({"max_episode_steps": 4}, 1), ({"ends_at": 4}, 0)])
def test_n_steps_stop_at_an_episodes_end_and_at_the_newest_step(config, end):
    envs = [EnvSpec(id="sample_envs:Counter", config=config).make() for _ in range(2)]
    collector = Collector(envs, 0.5, np.random.SeedSequence(0))
    buffer = Replay(DQNParams(n_step=3, buffer_size=10), CPU, frames=0)
    for _ in range(3):  # Six steps of each env, of which the first is overwritten.
        buffer.add({k: torch.tensor(v) for k, v in collector.collect(4, None, 1)[0].items()})
    ahead = buffer.look_ahead(buffer.rows(torch.tensor([2, 4, 6, 8, 0])), lambda x: x["reward"])
    assert ahead["reward"].tolist() == [1.75, 1.5, 1, 1.5, 1]
    assert ahead["discount"].tolist() == [end / 8, end / 4, end / 2, 1 / 4, 1 / 2]
    assert ahead["next_obs"].ravel().tolist() == [4, 4, 4, 2, 2]


def test_priorities_set_the_chances_and_weights_undo_them():
    buffer, x = Replay(DQNParams(prioritised_replay=True), CPU, frames=0), torch.arange(2.0)
    buffer.add({"discount": x, "episode": x, "ends": x})
    buffer.prioritise(torch.arange(2), torch.tensor([1.0, 9.0]))
    drawn = buffer.draw(20_000, torch.Generator().manual_seed(0), correction=1)
    assert drawn["discount"].mean().item() == pytest.approx(0.75, abs=0.01)
    assert (drawn["discount"] * drawn["weight"]).mean().item() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(("bounds", "clipped"), [({"v_min": 0, "v_max": 6}, 0.25), ({}, 0)])
def test_c51_reports_the_mass_that_it_clips(bounds, clipped):
    loop = Loop("rayirl/Bimodal-v0", algorithm="c51", epsilon_final=1, **bounds)
    loop.train(2048)
    assert loop.agent.diagnostics()["clipped_mass"] == pytest.approx(clipped, abs=0.05)
    again = Loop("rayirl/Bimodal-v0", algorithm="c51", **bounds).agent
    again.restore(loop.agent.state())
    assert ("too narrow" in str(again.notes())) == bool(clipped)


def test_c51_says_when_its_atoms_are_far_apart():
    loop = Loop("CliffWalking-v1", algorithm="c51")
    loop.train(512)
    assert "usual rewards apart" in loop.agent.notes()[0]


def test_ranking_sees_a_rare_disaster():
    class Rare(ReturnDistribution):
        def icdf(self, value):
            return -100.0 * (value < 0.005)

    assert Atoms.near(Rare(torch.zeros(()))).cvar(0.5).item() == pytest.approx(-1, rel=0.2)


def test_a_minatar_episode_repeats_from_its_seed():
    pytest.importorskip("minatar")
    evaluator = Evaluator(EnvSpec(id="MinAtar/Breakout-v1"), 1)

    def frames(after):
        for seed in range(30):
            evaluator.play(lambda _: [after], [0])
            yield evaluator.play(lambda _: [0], [seed])[0].last_obs

    np.testing.assert_equal(list(frames(after=1)), list(frames(after=2)))


def test_the_mean_takes_the_short_route_and_cvar_the_safe_one():
    table = TabularMDP.of(gymnasium.make("rayirl/TwoRoutes-v0"))
    routes = [table.return_distributions(0.99, np.zeros(7, int))[0][action] for action in (0, 1)]
    exact = [Atoms(*map(torch.tensor, route)) for route in routes]
    for risk, route in {"mean": 0, "cvar": 1}.items():
        assert np.argmax([Risk.of(risk, None)(z) for z in exact]) == route
        settings = {"risk": risk, "schedule_steps": 10_000, "target_every": 8, "lr": 0.01}
        model = Loop("rayirl/TwoRoutes-v0", algorithm="qr_dqn", **settings).train()
        assert model.act(0) == route
    assert (model.with_risk("mean").act(1), model.act(1)) == (0, 1)  # On the ledge: on, or back.


def test_a_cautious_flow_learns_a_rare_disaster():
    settings = {"hidden": (128, 128), "lr": 2e-3, "gamma": 0.9, "schedule_steps": 12_000}
    model = Loop("rayirl/TwoRoutes-v0", risk="cvar", **settings).train()
    assert model.act(0) == 1 and model.returns(1, 0).cvar(0.1) < 0


def test_optimism_counts_the_upper_tail_alone():
    z = Atoms(torch.tensor([[-9.0, 0, 0, 0], [0, 0, 0, 4]]))
    assert upper_spread(z).tolist() == pytest.approx([0, math.sqrt(16 / 4)], abs=0.15)


def test_data_removes_the_epistemic_spread_and_not_the_aleatoric():
    loop = Loop("rayirl/Bimodal-v0", algorithm="dqn", exploration="thompson")
    loop.train(256)
    before = loop.agent.diagnostics()
    loop.train(10_000)
    after = loop.agent.diagnostics()
    assert after["epistemic_std"] < before["epistemic_std"] / 4
    assert after["aleatoric_std"] == pytest.approx(2.5, abs=0.4)


def test_images_are_convolved_and_each_frame_is_kept_once():
    loop = Loop("sample_envs:Blinker", algorithm="dqn", gamma=0.5, schedule_steps=1500)
    model, env = loop.train(), loop.env_spec.make()
    assert model.network.convolutions
    for seed in range(10):
        obs, _ = env.reset(seed=seed)
        assert model.act(obs) == env.unwrapped.side
    slots = loop.agent.buffer.frames.slots
    assert len({id(frame) for slot in slots for frame in slot}) < 1.3 * len(slots)


def test_what_counts_as_an_image():
    shapes = [(4, 84, 84), (10, 10, 4), (84, 84), (3, 3, 3)]
    for shape, frames in zip(shapes, [4, 1, 1, None], strict=True):
        image = Encoding.of(gymnasium.spaces.Box(0, 255, shape, np.uint8)).image
        assert (image and image.frames) == frames
    assert Encoding.of(gymnasium.spaces.Box(0, 1, (20, 20))).image is None


@pytest.mark.parametrize(
    ("algorithm", "params", "message"),
    [
        ("c51", {"v_min": 1, "v_max": 1}, "params.v_min: must be below v_max"),
        ("dqn", {"risk": "cvar"}, "params.risk: dqn learns only a mean"),
        ("iqn", {"risk": "cvar", "risk_level": 0}, "params.risk_level: cvar's"),
        ("flow_dqn", {"risk": "wang", "risk_level": 9}, "params.risk_level: wang's"),
        ("qr_dqn", {"risk_level": 0.1}, "the mean takes no level"),
        ("qr_dqn", {"v_min": 0}, "qr_dqn has no such param; c51 has"),
        ("dqn", {"buffer_size": 10**12}, "params.buffer_size: .* about 48,000.0 GB"),
    ],
)
def test_bad_params(algorithm, params, message, home):
    keys = {"env": "CartPole-v1", "algorithm": algorithm, "params": params}
    with pytest.raises(rayirl.InputError, match=message):
        check(keys | {"stop": {"iterations": 1}})


def test_a_missing_extra(home, monkeypatch):
    monkeypatch.setattr("rayirl.envs.extras.find_spec", lambda name: None)
    with pytest.raises(rayirl.InputError, match=r"pip install '.\[atari\]'"):
        check({"env": "ALE/Pong-v5", "algorithm": "dqn", "stop": {"iterations": 1}})
