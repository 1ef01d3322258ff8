"""Offline RL on a real log with no simulator, and the memory that a long log takes.

DRONE_LOG is data/20human_trajs.npz of viniciusguigo/complete_col (MIT licence).
"""

import os
import threading
import time
from statistics import fmean

import numpy as np
import psutil
from common import SEEDS, header, main, resumable, row, spread
from offline_logs import scratch

STEPS, LENGTH, WIDTH = 10_000_000, 500, 16


def convert_drone(source, to):
    """Write the landings without pickled arrays. Each ends with its one reward other than 0."""
    with np.load(source, allow_pickle=False) as file:
        obs, next_obs, rewards = file["obs"], file["obs1"], file["rewards"].ravel()
        ends = rewards != 0
        np.testing.assert_allclose(rewards[ends], file["episode_returns"])
        next_obs[ends] = obs[ends]  # The file has the next episode's first observation there.
        np.savez(
            to,
            obs=obs,
            actions=file["actions"],
            next_obs=next_obs,
            rewards=rewards,
            terminated=ends,
        )
    return str(to)


def drone():
    path = convert_drone(os.environ["DRONE_LOG"], scratch("drone.npz"))
    experiment = {"name": "drone", "algorithm": ["flow_sac", "bc"], "dataset": path}
    result = resumable(
        experiment, seeds=SEEDS, stop={"updates": 3_000}, evaluation={"every": 10**9}
    )
    header("Policy", "Logged value", "`ope/value`", "Its interval", "Coverage", "Trials that warn")
    for trials in result.groups():
        logged, low, high = (
            fmean(t.metrics[f"ope/{x}"] for t in trials)
            for x in ("logged_value", "value_low", "value_high")
        )
        value, coverage = (
            spread((t.metrics[f"ope/{x}"] for t in trials), min, 2) for x in ("value", "coverage")
        )
        warned = sum(any("Do not rely" in note for note in trial.notes) for trial in trials)
        row(
            f"`{trials[0].algorithm}`",
            f"{logged:.2f}",
            value,
            f"{low:.2f} to {high:.2f}",
            coverage,
            warned,
        )


def write_long_log(path):
    """Write a random walk in D4RL's layout, and return the size of its arrays in bytes."""
    rng = np.random.default_rng(0)
    walks = rng.standard_normal((STEPS // LENGTH, LENGTH + 1, WIDTH), np.float32).cumsum(1)
    arrays = {
        "observations": walks[:, :-1].reshape(-1, WIDTH),
        "next_observations": walks[:, 1:].reshape(-1, WIDTH),
    }
    arrays |= {"actions": rng.integers(4, size=STEPS), "rewards": rng.random(STEPS, np.float32)}
    arrays |= {
        "terminals": np.zeros(STEPS, bool),
        "timeouts": np.arange(STEPS) % LENGTH == LENGTH - 1,
    }
    np.savez(path, **arrays)
    return sum(each.nbytes for each in arrays.values())


def memory():
    size, peaks = write_long_log(path := scratch("long.npz")), {"driver": 0, "trial": 0}

    def watch():
        while True:
            driver = psutil.Process()
            workers = [
                each for each in driver.children(True) if each.name().startswith("ray::Trial")
            ]
            peaks["driver"] = max(peaks["driver"], driver.memory_info().rss)
            peaks["trial"] = max([peaks["trial"], *(each.memory_info().rss for each in workers)])
            time.sleep(0.1)

    threading.Thread(target=watch, daemon=True).start()
    began = time.monotonic()
    resumable(
        {"name": "long", "algorithm": "flow_dqn", "dataset": str(path)}, stop={"updates": 2_000}
    )
    header("The arrays", "The driver, at most", "The trial, at most", "The whole sweep")
    row(
        *(f"{x / 1e9:.2f} GB" for x in (size, *peaks.values())), f"{time.monotonic() - began:.0f} s"
    )
    path.unlink()


if __name__ == "__main__":
    main(drone=drone, memory=memory)
