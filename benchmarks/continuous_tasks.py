"""The demonstrations of the benchmarks with continuous actions."""

import numpy as np
import pandas as pd

from rayirl.data.demos.trajectories import from_episodes
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator
from rayirl.envs.maze import GOAL, SPEED, WALL_END
from rayirl.envs.spec import EnvSpec

EPISODE_ROWS = 1_000


def convert_hopper(source, to):
    """Write OPOLO's Hopper demonstrations as a log. Its last observed column is the time left."""
    with np.load(source, allow_pickle=False) as file:
        obs, actions, rewards = file["obs"][:, :-1], file["actions"], file["rewards"][:, 0]
    table = pd.DataFrame({"episode": np.arange(len(obs)) // EPISODE_ROWS, "reward": rewards})
    table[[f"obs_{i}" for i in range(obs.shape[1])]] = obs
    table[[f"action_{i}" for i in range(actions.shape[1])]] = actions
    table.to_csv(to, index=False)
    return str(to)


def maze_expert(observations):
    """Heads for the gap on the right, and then for the goal."""
    position = np.array(observations)
    x, y = position.T[:, :, None]
    waypoint = np.where(x < WALL_END, [WALL_END + 0.1, -0.05], [WALL_END + 0.1, 0.2])
    heading = (np.where(y > 0, GOAL, waypoint) - position) / SPEED
    return (heading / np.abs(heading).max(1, keepdims=True).clip(1)).astype(np.float32)


def maze_demos(episodes=10):
    evaluator = Evaluator(EnvSpec(id="rayirl/PointMaze-v0"), 1)
    played = evaluator.play(maze_expert, range(episodes), traced=True)
    return from_episodes("the maze", played, Encoding.of(evaluator.envs[0].observation_space))
