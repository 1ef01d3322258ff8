import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from loops import irl_loop, learner_of, q_loop

import rayirl
from rayirl.agents.loop import OffPolicyLoop
from rayirl.agents.params import FlowParams
from rayirl.agents.transition_model import TransitionModel
from rayirl.envs.encoding import Encoding
from rayirl.envs.spec import EnvSpec
from rayirl.envs.transitions import Transitions
from rayirl.nn.adam import Adam
from rayirl.nn.devices import seeded
from rayirl.nn.layers import ObservationNormalizer
from rayirl.service.sweep import check

TAXI = "Taxi-v3"


def test_the_tabular_model_takes_pairs_evenly_and_outcomes_as_they_occurred():
    learner = learner_of(q_loop("FrozenLake-v1", planning_updates=1))
    obs, next_obs = torch.tensor([[0.0] * 8 + [4] * 2, [1.0] * 6 + [4] * 2 + [8] * 2])[..., None]
    no = torch.zeros(10, dtype=torch.bool)
    learner.replay.add(Transitions(obs, no.long(), next_obs, no, no.float(), no, no.long()))
    steps = learner.planning.simulate(range(20_000), torch.Generator().manual_seed(0))
    shares = steps.next_obs[:, 0].long().bincount()[[1, 4, 8]] / 20_000
    assert shares.tolist() == pytest.approx([3 / 8, 1 / 8, 1 / 2], abs=0.015)


def test_the_network_keeps_the_spread_and_the_links_between_outcomes():
    """A step goes right with reward 0, or with probability 0.2 left, into state 1 and a loss."""
    generator = torch.Generator().manual_seed(0)
    encoding = Encoding.of(Dict(x=Box(-9, 9, (1,)), state=Discrete(2)))
    x, falls = torch.randn(4_000, generator=generator), torch.arange(4_000) % 5 == 0
    obs = torch.stack([x, 0 * x], 1)
    next_obs = torch.stack([x + torch.where(falls, -1, 1), falls.float()], 1)
    steps = Transitions(obs, 0 * falls.long(), next_obs, falls, -37.5 * falls)
    with seeded(0):
        model, normalizer = TransitionModel(encoding, 1), ObservationNormalizer(encoding)
    normalizer.update(obs)
    model.observe(steps)
    optimizer = Adam(model.parameters())
    for update in range(400):
        batch = steps[torch.randint(4_000, (128,), generator=generator)]
        optimizer.minimize(model.loss(batch, normalizer), 3e-3 * (1 - update / 400))
    found = model.sample(obs, steps.action, normalizer, generator)
    assert set(found.reward.tolist()) == {0, -37.5}
    assert found.terminated.float().mean() == pytest.approx(0.2, abs=0.03)
    expected = x + torch.where(found.terminated, -1, 1)
    assert ((found.next_obs[:, 0] - expected).abs() < 0.2).float().mean() > 0.98
    assert (found.next_obs[:, 1] == found.terminated).float().mean() > 0.98


@pytest.mark.parametrize("env", ["CartPole-v1", "CliffWalking-v1"])
def test_simulated_updates_are_counted_and_a_checkpoint_repeats(env):
    loop, copy = (q_loop(env, planning_updates=3, n_step=2) for _ in range(2))
    copy.restore(loop.run(328).state())
    np.testing.assert_equal(copy.run(456).status.weights, loop.run(456).status.weights)
    assert loop.status.updates == (456 - 200) // 4 * (1 + 3)
    assert loop.params.env_steps_for(loop.status.updates) == 456


@pytest.mark.parametrize(
    ("env", "params", "message", "way_out"),
    [
        ("CartPole-v1", {"prioritised_replay": True}, "no priorities", {"planning_updates": 2}),
        ("sample_envs:Blinker", {}, "no images", {"steps_per_update": 1}),
    ],
)
def test_what_cannot_be_simulated_is_refused(home, env, params, message, way_out):
    experiment = {"env": env, "algorithm": "dqn", "stop": {"env_steps": 100}}
    with pytest.raises(rayirl.InputError, match=message):
        check(experiment | {"params": params | {"planning_updates": 2}})
    assert check(experiment | {"params": way_out}).trials


@pytest.mark.parametrize("env", ["CartPole-v1", "FrozenLake-v1"])
def test_it_combines_with_other_parts(env):
    dyna = {"planning_updates": 1}
    loops = [
        q_loop(env, risk="episode_cvar", exploration="curiosity", **dyna),
        irl_loop(EnvSpec(id=env), **dyna),
    ]
    assert all(np.isfinite(loop.run(330).status.loss) for loop in loops)


def test_simulated_steps_keep_their_masks():
    params = FlowParams(hidden=(8,), warmup_steps=100, planning_updates=3)
    learner = learner_of(
        OffPolicyLoop.local(EnvSpec(id=TAXI, action_mask=True), params, 0).run(200)
    )
    real = learner.replay.n_step_batch(torch.arange(64), learner.scaled_rewards)
    batch = learner.planning.mix(real, learner.scaled_rewards, learner.generator)
    taxi = gymnasium.make(TAXI).unwrapped
    assert batch.next_mask.tolist() == [taxi.action_mask(int(x)).tolist() for x in batch.next_obs]
    assert (batch.next_obs[::4] == real.next_obs[::4]).all()
    assert (batch.next_obs != real.next_obs).float().mean() > 0.5
