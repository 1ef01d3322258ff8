"""Collecting transitions, and replaying them."""

import numpy as np
import pytest
import torch
from loops import POLE

from rayirl.agents.buffer import RingBuffer
from rayirl.agents.collector import Collector
from rayirl.agents.params import DQNParams
from rayirl.agents.replay import ReplayBuffer
from rayirl.envs.spec import EnvSpec
from rayirl.nn.weights import weights_of

CPU = torch.device("cpu")


def collector_of(env_spec, copies=1):
    envs = [env_spec.make() for _ in range(copies)]
    return Collector(envs, DQNParams(gamma=0.5), np.random.SeedSequence(0))


def collect_at_random(collector, steps):
    return collector.collect(steps, weights_of(collector.network), epsilon=1)


@pytest.mark.parametrize(
    ("config", "terminal"), [({"max_episode_steps": 3}, False), ({"ends_at": 3}, True)]
)
def test_the_last_step_keeps_its_true_observation(config, terminal):
    rollout = collect_at_random(collector_of(EnvSpec(id="sample_envs:Counter", config=config)), 4)
    steps = rollout.transitions
    assert steps.obs.ravel().tolist() == [0, 1, 2, 0]
    assert steps.next_obs.ravel().tolist() == [1, 2, 3, 1]
    assert steps.terminated.tolist() == [False, False, terminal, False]
    assert steps.truncated.tolist() == [False, False, not terminal, False]
    assert (rollout.episodes, rollout.max_abs_return) == ([(3, 3)], 1.75)


def test_an_env_that_cannot_be_replayed_starts_a_new_episode():
    collect_at_random(collector := collector_of(POLE, 8), 16)
    state = collector.state()
    state["episodes"][0]["seed"] += 1
    with pytest.warns(UserWarning, match="new episode"):
        collector.restore(state)
    assert [len(episode.actions) for episode in collector.episodes] == [0] + [2] * 7


@pytest.mark.parametrize("sizes", [[3, 3, 3], [1, 20], [5], [2]])
def test_the_buffer_keeps_the_newest(sizes):
    buffer, numbers = RingBuffer(5, CPU), torch.arange(sum(sizes))
    for part in numbers.split(sizes):
        buffer.add({"x": part})
    sampled = buffer.get(buffer.uniform_index(200, torch.Generator().manual_seed(0)))["x"]
    assert set(sampled.tolist()) == set(numbers[-5:].tolist())


@pytest.mark.parametrize(("config", "end"), [({"max_episode_steps": 4}, 1), ({"ends_at": 4}, 0)])
def test_n_steps_stop_at_an_episodes_end_and_at_the_newest_step(config, end):
    collector = collector_of(EnvSpec(id="sample_envs:Counter", config=config), copies=2)
    replay = ReplayBuffer(DQNParams(gamma=0.5, n_step=3, buffer_size=10), CPU)
    for _ in range(3):  # Six steps of each env, of which the first is overwritten.
        replay.add(collect_at_random(collector, 4).transitions.map(torch.tensor))
    batch = replay.n_step_batch(torch.tensor([2, 4, 6, 8, 0]), lambda steps: steps.reward)
    assert batch.reward.tolist() == [1.75, 1.5, 1, 1.5, 1]
    assert batch.discount.tolist() == [end / 8, end / 4, end / 2, 1 / 4, 1 / 2]
    assert batch.next_obs.ravel().tolist() == [4, 4, 4, 2, 2]


def test_priorities_set_the_probabilities_and_weights_undo_them():
    replay = ReplayBuffer(DQNParams(prioritised_replay=True), CPU)
    replay.add(collect_at_random(collector_of(POLE), 2).transitions.map(torch.tensor))
    replay.set_priorities(torch.arange(2), torch.tensor([1.0, 9.0]))
    index, weight = replay.sample(20_000, torch.Generator().manual_seed(0), beta=1)
    assert index.float().mean().item() == pytest.approx(0.75, abs=0.01)
    assert (index * weight).mean().item() == pytest.approx(0.5, abs=0.01)
