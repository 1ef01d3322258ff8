"""Trains each kind of loop on the stand-in device, and prints as JSON what a round transferred."""

import json
import sys
import traceback
from functools import partial
from unittest.mock import patch

import numpy as np
import stand_in_device as device
import torch
from box_envs import GLIDE, aim, box_loop
from loops import LAKE, POLE, irl_loop, learner_of, q_loop

from rayirl.agents import collector
from rayirl.agents.notes import training_notes
from rayirl.core.catalogue import ACTOR_CRITICS, HEADS
from rayirl.nn import devices

SMALL = {"warmup_steps": 64, "steps_per_round": 64, "steps_per_update": 16, "target_every": 2}
DYNA = {"planning_updates": 1, "steps_per_update": 32}
REPLAY = {"double_q": True, "dueling": True, "n_step": 3, "prioritised_replay": True}
pole = partial(q_loop, "CartPole-v1", **SMALL)
images = partial(q_loop, "sample_envs:Blinker", **SMALL)
irl = partial(irl_loop, POLE, margin_pause=(0, 0), **SMALL)
box = partial(box_loop, aim(), evaluation_updates=2, **SMALL)
box_irl = partial(box_loop, GLIDE, algorithm="dist_irl", demo_delay_share=0, **SMALL)


def patched(module, name, value, build):
    def loop(device):
        with patch.object(module, name, value):
            return build(device=device)

    return loop


LOOPS = {
    **{name: partial(pole, algorithm=name) for name in HEADS},
    **{name: partial(box, name) for name in ACTOR_CRITICS},
    **{name: partial(irl_loop, POLE, name, **SMALL) for name in ("gail", "wail", "airl", "gcl")},
    **{name: partial(pole, exploration=name) for name in ("optimism", "thompson", "curiosity")},
    **{name: partial(pole, risk=name) for name in ("cvar", "wang", "episode_cvar")},
    **{name: partial(irl, objective=name) for name in ("signed", "dominance", "printed")},
    "replay options": partial(pole, algorithm="c51", grad_clip=1, **REPLAY),
    "conservative": partial(pole, conservative_weight=1),
    "dyna": partial(pole, **DYNA),
    "tabular dyna": partial(q_loop, "FrozenLake-v1", {"desc": ["SG"]}, **SMALL | DYNA),
    "sampled meta": partial(irl, algorithm="meta_irl", updates_per_reward=2, risk="cvar"),
    "deep flow": partial(pole, layers=2),
    "surrogate": partial(pole, loss="surrogate"),
    "cautious critics": partial(box, critics=2, risk="cvar", conservative_weight=1),
    "box irl": box_irl,
    "box gail": partial(box_irl, algorithm="gail"),
    "centred": partial(irl_loop, LAKE, "gail", gamma=0.95, **SMALL),
    "linear reward": partial(irl, reward_hidden=()),
    "images": partial(images, n_step=2),
    "prioritised images": partial(images, prioritised_replay=True),
    "large network": patched(collector, "LARGE_NETWORK", 0, images),
    "large buffer": patched(devices, "free_memory", lambda device: 1e6, partial(pole, n_step=2)),
}


def one_round(build):
    """Also checks that its checkpoint repeats on the device, and continues on the CPU."""
    with device.available() as stand_in:
        loop, copy = (build(device=str(stand_in)) for _ in range(2))
        state = loop.run(128).state()
        for record in (device.to_host, device.to_device, device.operations):
            record.clear()
        before = loop.status.updates
        loop.run(192)
        found = {
            "updates": loop.status.updates - before,
            "to_host": list(device.to_host),
            "uploaded": [(str(each.dtype), each.numel()) for each in device.to_device],
            "operations": sorted({f"{name} {dtype}" for name, dtype in device.operations}),
            "ring": learner_of(loop).replay.ring.device.type,
        }
        copy.restore(state)
        np.testing.assert_equal(copy.run(192).status.weights, loop.status.weights)
        found["notes"] = loop.call_learner(training_notes)
        loop.model()
    on_cpu = build(device="cpu")
    on_cpu.restore(state)
    assert on_cpu.run(192).status.updates == loop.status.updates
    return found


def refusals():
    """Count the misuses that the device refuses: mixing, NumPy, and the CPU's generator."""
    count = 0
    with device.available() as stand_in:
        x = torch.ones(2, device=stand_in)
        from_cpu = partial(torch.rand, 2, generator=torch.Generator(), device=stand_in)
        for misuse in (lambda: x + torch.ones(2), x.numpy, from_cpu):
            try:
                misuse()
            except (RuntimeError, TypeError):
                count += 1
        device.to_host.clear()
        x.sum().item(), x.cpu(), x.tolist(), x[x > 0]
    return {"refused": count, "to_host": len(device.to_host)}


if __name__ == "__main__":
    results = {"controls": refusals()}
    for name in sys.argv[1:] or LOOPS:
        try:
            results[name] = one_round(LOOPS[name])
        except Exception:
            results[name] = {"error": traceback.format_exc()}
    print(json.dumps(results))
