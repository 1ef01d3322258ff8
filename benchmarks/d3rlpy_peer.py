"""One of d3rlpy's algorithms on a log. It pins an older Gymnasium, so it has a Python of its own.

python d3rlpy_peer.py ALGORITHM ENV LOG.npz SEED SECONDS EPISODES

Prints the updates that it made in that many CPU-seconds, and then the mean return.
"""

import sys
import time

import d3rlpy
import gymnasium
import numpy as np
import torch
from d3rlpy.preprocessing import MinMaxActionScaler, StandardObservationScaler, StandardRewardScaler


def config(name):
    """Its defaults, with standardised observations, and the scalers of its own reproductions."""
    scalers = {"observation_scaler": StandardObservationScaler()}
    if name == "DiscreteCQL":  # Its defaults are for millions of updates on Atari.
        shorter = {"learning_rate": 1e-3, "batch_size": 128, "target_update_interval": 100}
        return d3rlpy.algos.DiscreteCQLConfig(**scalers, **shorter)
    scalers |= {"action_scaler": MinMaxActionScaler(), "reward_scaler": StandardRewardScaler()}
    rates = {"actor_learning_rate": 1e-3, "critic_learning_rate": 1e-3}
    return getattr(d3rlpy.algos, f"{name}Config")(**scalers, **rates)


def train(name, env_id, path, seed, seconds, episodes):
    torch.set_num_threads(1)
    d3rlpy.seed(seed)
    dataset, algorithm = d3rlpy.dataset.MDPDataset(**np.load(path)), config(name).create("cpu")
    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    deadline = None
    for _ in algorithm.fitter(dataset, 10**8, 50, **quiet):
        deadline = deadline or time.process_time() + seconds  # Fitting its scalers is not counted.
        if time.process_time() > deadline:
            break
    (env := gymnasium.make(env_id)).reset(seed=seed)
    return algorithm.grad_step, d3rlpy.metrics.evaluate_qlearning_with_environment(
        algorithm, env, episodes
    )


if __name__ == "__main__":
    name, env_id, path, seed, seconds, episodes = sys.argv[1:]
    print(*train(name, env_id, path, int(seed), float(seconds), int(episodes)))
