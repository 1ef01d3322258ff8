"""Compiled training, against torch with autograd."""

import os
import subprocess
import sys
from copy import deepcopy
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
import torch
from box_envs import GLIDE, aim, box_loop
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from loops import LAKE, POLE, irl_loop, learner_of, q_loop
from scipy import special, stats

from rayirl.agents.actor_critic import Critic
from rayirl.agents.learner import Learner
from rayirl.agents.network import ReturnNetwork
from rayirl.agents.params import FlowParams
from rayirl.agents.q_network import QNetwork
from rayirl.agents.refitting import refitted_weights
from rayirl.agents.update import Update
from rayirl.core.catalogue import ACTOR_CRITICS, HEADS
from rayirl.envs.encoding import Encoding
from rayirl.nn.adam import Adam
from rayirl.nn.compiled import CompiledAdam, CompiledMLP, CompiledNormalizer
from rayirl.nn.layers import MLP, ObservationNormalizer
from rayirl.returns.kernels import atoms, functions
from rayirl.returns.losses import project

seeds = st.integers(0, 2**31)
pole = partial(q_loop, "CartPole-v1")


def assert_close(actual, expected, tolerance=2e-4):
    """To within a fraction of the largest entry."""
    expected = np.asarray(expected)
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max() + 1e-7)


def flat(gradients):
    return np.concatenate([np.ravel(each) for each in gradients])


def losses_and_gradients(learner):
    """Those of four minibatches. No step is taken, so that both paths see the same weights."""
    gradients = []
    with patch.object(Update, "_step_function", lambda *_: lambda x: gradients.append(flat(x))):
        return deepcopy(learner)._update_on_batch(4), gradients


@pytest.mark.parametrize(
    "build",
    [
        *(partial(pole, algorithm=head) for head in HEADS),
        *(
            partial(pole, algorithm=head, hidden=(7, 5, 9), dueling=True, conservative_weight=30)
            for head in HEADS
        ),
        *(partial(irl_loop, POLE, head=head, margin_pause=(0, 0), margin=0.5) for head in HEADS),
        partial(pole, hidden=(), batch_size=70, double_q=True, prioritised_replay=True),
        partial(pole, risk="episode_cvar", batch_size=1),
        partial(q_loop, "Taxi-v3", conservative_weight=1),
        *(partial(box_loop, aim(), name, warmup_steps=100) for name in ACTOR_CRITICS),
        partial(box_loop, aim(), warmup_steps=100, critics=3, conservative_weight=1),
        partial(box_loop, GLIDE, "dist_irl", demo_delay_share=0, cloning_weight=1),
    ],
)
def test_an_update_has_autograds_losses_and_gradients(build):
    learner = learner_of(build().run(400))
    with patch("torch.autograd.grad", side_effect=AssertionError("it is not compiled")):
        losses, gradients = losses_and_gradients(learner)
    with patch.object(ReturnNetwork, "is_compilable", False):
        expected_losses, expected = losses_and_gradients(learner)
    assert len(gradients) >= 4
    assert_close(losses, expected_losses)
    for pair in zip(gradients, expected, strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("algorithm", ["dist_irl", "gail"])
@pytest.mark.parametrize(
    ("env", "params"),
    [
        (LAKE, {"reward_hidden": (8, 6)}),
        (LAKE, {"reward_hidden": (8, 6), "gradient_penalty": 30}),
        (POLE, {"gradient_penalty": 30, "reward_features": [0, 2]}),
    ],
)
def test_a_reward_step_has_autograds_gradient(algorithm, env, params):
    learner, found = learner_of(irl_loop(env, algorithm, **params).run(400)), []
    rewards = learner.rewards
    with patch.object(CompiledAdam, "step", lambda _, gradients, lr: found.append(flat(gradients))):
        rewards.take_steps(learner.replay, 1, torch.Generator().manual_seed(0), 1)
    loss = rewards.sampled_loss(learner.replay, torch.Generator().manual_seed(0), 1)
    assert_close(*found, flat(torch.autograd.grad(loss, rewards.optimizer.parameters)))


def test_each_reward_minibatch_has_as_many_recent_old_and_expert_steps():
    learner, seen = learner_of(irl_loop(POLE, recent_steps=1).run(400)), []
    rewards, replay = learner.rewards, learner.replay
    newest = rewards.network.features(replay.get(replay.ring.newest_index(1))).numpy()
    expert = rewards.network.features(rewards.expert).numpy()
    gradient = rewards.gradient
    rewards.gradient = lambda mlp, features, *rest: (
        seen.append(features) or gradient(mlp, features, *rest)
    )
    rewards.take_steps(replay, 3, torch.Generator().manual_seed(0), 1)
    assert len(seen) == 3
    for recent, old, *demonstrated in (np.split(features, 4) for features in seen):
        assert (recent == newest).all() and (old == newest).all(1).mean() < 0.1
        assert (np.concatenate(demonstrated)[:, None] == expert).all(2).any(1).all()


@pytest.mark.parametrize("clip", [None, 0.01])
def test_whole_updates_give_the_same_weights(clip):
    compiled, reference = (pole(algorithm="dqn", grad_clip=clip, epsilon_final=1) for _ in range(2))
    with patch.object(ReturnNetwork, "is_compilable", False):
        reference.run(264)
    assert compiled.run(264).status.updates == 16
    for name, weight in reference.status.weights.items():
        np.testing.assert_allclose(compiled.status.weights[name], weight, atol=1e-4)


@pytest.mark.parametrize("algorithm", [*HEADS, "flow_sac"])
def test_fitted_evaluation_gives_the_same_critic(algorithm):
    if algorithm in HEADS:
        loop, fit = pole(algorithm=algorithm, dueling=True, evaluation_updates=3), refitted_weights
    else:
        loop, fit = box_loop(aim(), evaluation_updates=3), Learner.exported
    learner, weights = learner_of(loop.run(400)), loop.status.weights
    with patch("torch.autograd.grad", side_effect=AssertionError("it is not compiled")):
        compiled = fit(learner, weights)
    with (
        patch.object(ReturnNetwork, "is_compilable", False),
        patch.object(Critic, "is_compilable", False),
    ):
        for name, expected in fit(learner, weights).items():
            # Adam's first steps are 1e-3 even for a gradient that is all rounding error.
            assert np.isclose(compiled[name], expected, atol=2e-5).sum() >= 0.97 * expected.size


def test_adam_is_torchs():
    torch.manual_seed(0)
    parameters = [torch.randn(3, 70), torch.randn(())]
    own, reference = Adam(deepcopy(parameters)), Adam(parameters)
    for _ in range(20):
        gradients = [torch.randn_like(each) ** 5 for each in parameters]
        reference.step(gradients, 0.1)
        CompiledAdam(own).step([flat(gradients)], 0.1)
    torch.testing.assert_close([own.parameters, own.moments], [parameters, reference.moments])


@pytest.mark.parametrize("layer_norm", [True, False])
def test_a_large_batch_and_the_gradient_by_the_inputs(layer_norm):
    torch.manual_seed(0)
    mlp, x = MLP(3, (9, 4), 2, layer_norm), torch.randn(300, 3, requires_grad=True)
    compiled, by_outputs = CompiledMLP.of(mlp), torch.randn(300, 2)
    assert_close(compiled(x.detach().numpy()), mlp(x).detach())
    _, kept = compiled.forward(x.detach().numpy())
    expected = torch.autograd.grad(mlp(x), x, by_outputs)[0]
    assert_close(compiled.input_gradient(kept, by_outputs.numpy()), expected)


def test_the_normaliser_is_torchs():
    space = spaces.Dict(a=spaces.Box(-9, 9, (3,)), b=spaces.MultiDiscrete([3, 4], start=[1, -2]))
    space.seed(0)
    encoding = Encoding.of(space)
    obs = encoding.encode([space.sample() for _ in range(50)])
    normalizer = ObservationNormalizer(encoding)
    normalizer.update(torch.tensor(obs[:2]))  # So few that some are clipped.
    assert_close(CompiledNormalizer(normalizer)(obs), normalizer(torch.tensor(obs)), 1e-6)


@pytest.mark.parametrize("algorithm", ["flow_dqn", "c51", "dist_irl", "flow_sac"])
def test_no_kernel_is_compiled_once_training_has_begun(algorithm):
    """In a new process, where the other tests have loaded none."""
    build = {"dist_irl": "irl_loop(POLE)", "flow_sac": "box_loop(aim())"}
    program = f"""
from box_envs import aim, box_loop
from loops import POLE, irl_loop, q_loop
from numba.core.dispatcher import Dispatcher
loop = {build.get(algorithm, f"q_loop(POLE.id, algorithm={algorithm!r})")}
Dispatcher.compile = None
assert loop.run(400).status.updates
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_kernels_give_the_same_weights_when_just_compiled_and_from_the_cache(tmp_path):
    """Otherwise the first sweep after an install would not resume bit for bit."""
    program = """
from box_envs import aim, box_loop
from loops import q_loop
loops = [q_loop("CartPole-v1", algorithm=name) for name in ("flow_dqn", "c51", "qr_dqn")]
for loop in [*loops, box_loop(aim())]:
    print([each.tobytes() for each in loop.run(400).status.weights.values()])
"""
    words, variables = [sys.executable, "-c", program], {"NUMBA_CACHE_DIR": str(tmp_path)}
    fresh, cached = (subprocess.check_output(words, env=os.environ | variables) for _ in range(2))
    assert len(fresh) > 10_000 and hash(fresh) == hash(cached)


def test_a_copy_acts_by_its_own_weights():
    network = QNetwork(Encoding.of(spaces.Box(0, 1, (4,))), 2, FlowParams())
    obs = np.zeros((1, 4), np.float32)
    before, copy = network.value_function()(obs).copy(), deepcopy(network)
    copy.head.linear.bias.data += 1
    assert_close(copy.value_function()(obs), before + 1)
    assert_close(network.value_function()(obs), before)


@pytest.mark.parametrize("algorithm", HEADS)
def test_a_nan_reaches_the_loss_and_is_reported(algorithm):
    loop = pole(algorithm=algorithm, prioritised_replay=True).run(264)
    learner_of(loop).network.trunk[0].weight.data[0, 0] = torch.nan
    with pytest.raises(FloatingPointError, match="Lower lr"):
        loop.run(1_000)


@pytest.mark.parametrize(
    ("function", "exact", "points"),
    [
        (functions.exp, np.exp, np.linspace(-59, 0, 500)),
        (functions.log, np.log, np.logspace(-30, 3, 500)),
        (functions.softplus, partial(np.logaddexp, 0), np.linspace(-50, 50, 501)),
        (functions.ndtri, special.ndtri, special.expit(np.linspace(-14, 14, 501))),
        (lambda u: functions.normal(u)[0] + 1.5, lambda u: special.ndtr(u) + 1, np.r_[-20:20:0.03]),
        (lambda u: functions.normal(u)[1] + 1, lambda u: stats.norm.pdf(u) + 1, np.r_[-20:20:0.03]),
    ],
)
def test_the_elementary_functions(function, exact, points):
    points = points.astype(np.float32)
    np.testing.assert_allclose(list(map(function, points)), exact(points.astype(float)), rtol=1e-5)


@given(seeds, st.integers(2, 40))
def test_the_projection_is_torchs(seed, count):
    torch.manual_seed(seed)
    given = (
        3 * torch.randn(5, count),
        torch.randn(5, count).softmax(1),
        torch.linspace(-2, 3, count),
    )
    assert_close(atoms.project(*(each.numpy() for each in given)), project(*given), 1e-5)
