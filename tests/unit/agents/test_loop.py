"""The loop: its budget, its evaluations and its checkpoints."""

import numpy as np
import pytest
from loops import DEVICES, learner_of, q_loop, train

from rayirl.agents.loop import PeriodicEvaluation
from rayirl.core.training import Budget
from rayirl.io import storage

OPTIONS = {"double_q": True, "dueling": True, "n_step": 3, "prioritised_replay": True}


def test_an_iteration_ends_at_the_first_limit_of_its_budget():
    loop = q_loop("CartPole-v1", algorithm="dqn", steps_per_update=10)
    assert loop.run_iteration(Budget(env_steps=300))["updates"] == 10
    assert loop.run_iteration(Budget(updates=15))["updates"] == 15
    assert loop.status.env_steps == 200 + 2 * 128  # Rounds count from the warm-up's end.
    assert loop.run_iteration(Budget(deadline=0))["env_steps"] == 200 + 3 * 128
    assert loop.run_iteration(Budget())["env_steps"] == 1_200 + 3 * 128
    assert loop.status.updates == (loop.status.env_steps - 200) // 10


def test_evaluations_come_when_they_are_due():
    loop = q_loop("CartPole-v1", algorithm="dqn", warmup_steps=10_000)
    loop.evaluation = PeriodicEvaluation(1_500, lambda: {"eval/step": loop.status.env_steps})
    found = [loop.run_iteration(Budget()).get("eval/step") for _ in range(4)]
    assert found == [None, 2_000, 3_000, None]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("env", "algorithm", "params"),
    [
        ("CartPole-v1", "flow_dqn", {}),
        ("CartPole-v1", "c51", OPTIONS | {"exploration": "thompson"}),
        ("CartPole-v1", "iqn", {"exploration": "optimism", "risk": "wang"}),
        ("CartPole-v1", "dqn", {"exploration": "curiosity", "n_step": 2}),
        ("sample_envs:Blinker", "qr_dqn", OPTIONS),
    ],
)
def test_a_checkpoint_continues_bit_for_bit(env, algorithm, params, device, tmp_path):
    loops = [q_loop(env, None, algorithm, device, buffer_size=300, **params) for _ in range(2)]
    train(loops[0], 512)
    storage.write_checkpoint(tmp_path / "state", loops[0].state())
    loops[1].restore(storage.read_checkpoint(tmp_path / "state"))
    np.testing.assert_equal(*(train(loop, 256).stored() for loop in loops))


@pytest.mark.skipif("cuda" not in DEVICES, reason="needs a GPU")
@pytest.mark.parametrize("devices", [DEVICES, DEVICES[::-1]])
def test_a_checkpoint_moves_between_devices(devices):
    first, second = (q_loop("CartPole-v1", device=device) for device in devices)
    train(first, 768)
    second.restore(first.state())
    np.testing.assert_equal(second.state(), first.state())
    train(second, 128)
    assert learner_of(second).replay.ring.columns["obs"].device.type == devices[1]


def test_thompson_sampling_keeps_each_envs_draw_for_its_episode():
    loop = q_loop("CartPole-v1", exploration="thompson").run(264)
    collector, draws = loop.source, {}
    for _ in range(100):
        seeds = collector.collect(8, loop.status.weights, 0).transitions.episode
        for seed, draw in zip(seeds, collector.policy.draws, strict=True):
            draws.setdefault(seed, set()).add(draw)
    assert {len(each) for each in draws.values()} == {1}
    assert len(set.union(*draws.values())) == len(draws) > 8
