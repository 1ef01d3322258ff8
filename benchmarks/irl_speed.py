"""CPU-seconds of training until CartPole reaches the demonstrations' return, beside imitation.

python -m venv peer && peer/bin/pip install imitation==1.0.1
CARTPOLE_DEMOS=final.npz PEER_PYTHON=$PWD/peer/bin/python python benchmarks/irl_speed.py
"""

import os
import subprocess
import time
from pathlib import Path
from statistics import median

import numpy as np
from common import HERE, SEEDS, header, main, row
from irl_tasks import POLE

import rayirl
from rayirl.service.playing import evaluate

MAX_SECONDS = 60


def ours(demos, seed, wanted):
    from rayirl.algorithms import DistIRLConfig

    config = DistIRLConfig().environment(POLE.env).debugging(seed=seed)
    algo = config.training(demos=demos, schedule_steps=POLE.steps).build_algo()
    spent = reached = 0
    while spent < MAX_SECONDS and reached < wanted:
        began = time.process_time()
        algo.train(), algo.train()  # The peer, too, is evaluated every 2,000 steps or so.
        spent += time.process_time() - began
        reached = evaluate(algo.get_model(), POLE.env_spec, 20, seed, None)[0]["eval/return_mean"]
    return spent, reached


def peer(name, demos, seed, wanted):
    path = Path(os.environ["RAYIRL_HOME"]) / "steps.npz"
    obs, next_obs = demos.obs[""], demos.next_obs[""]
    np.savez(path, obs=obs, acts=demos.action, next_obs=next_obs, dones=demos.terminated)
    arguments = [HERE / "imitation_peer.py", name, path, seed, wanted, MAX_SECONDS]
    command = [os.environ["PEER_PYTHON"], *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, check=True)
    return tuple(map(float, done.stdout.split()[-2:]))


def race():
    demos = rayirl.read_demos({"path": os.environ["CARTPOLE_DEMOS"], "time_limit": 500})
    wanted = demos.returns.mean()
    turns = [
        [ours(demos, seed, wanted), *(peer(name, demos, seed, wanted) for name in ("gail", "airl"))]
        for seed in SEEDS[:3]
    ]
    header("Method", f"Seeds that reached {wanted:.0f}", "CPU-seconds", "Median")
    names = ["`dist_irl`", "imitation's GAIL", "imitation's AIRL"]
    for name, runs in zip(names, zip(*turns, strict=True), strict=True):
        seconds = [spent for spent, _ in runs]
        count = sum(reached >= wanted for _, reached in runs)
        row(name, count, ", ".join(f"{each:.1f}" for each in seconds), f"{median(seconds):.1f}")


if __name__ == "__main__":
    main(race=race)
