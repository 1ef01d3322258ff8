"""Small demonstrations: random CartPole episodes, and logs that have no `next_obs` column."""

import numpy as np
import pandas as pd

from rayirl.data.demos.trajectories import from_episodes
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator
from rayirl.envs.spec import EnvSpec

LIMIT = 20
CARTPOLE = EnvSpec(id="CartPole-v1", config={"max_episode_steps": LIMIT})
TO_THE_GOAL = pd.DataFrame(
    {"obs": [0, 4, 8, 9, 13, 14], "action": [1, 1, 2, 1, 2, 2], "reward": [0, 0, 0, 0, 0, 1]}
).assign(terminated=lambda frame: frame.reward == 1)
SUCCESSES = pd.concat([TO_THE_GOAL.assign(episode=number) for number in range(12)])
FALLS = pd.DataFrame({f"obs_{i}": [0.01, 0.02, 0.03] * 2 for i in range(4)}).assign(
    action=1, terminated=[0, 0, 1] * 2
)


def played(env_spec=CARTPOLE, count=6):
    """Play random actions, and return the episodes and their demonstrations."""
    evaluator = Evaluator(env_spec, 1)
    space = evaluator.envs[0].action_space
    space.seed(1)
    episodes = evaluator.play(lambda _: [space.sample()], range(count), traced=True)
    return episodes, from_episodes(
        "played", episodes, Encoding.of(evaluator.envs[0].observation_space)
    )


EPISODES, DEMOS = played(count=20)
OBS = [np.array([obs for obs, _ in each.trace] + [each.last_obs]) for each in EPISODES]
ACTS = [np.array([action for _, action in each.trace]) for each in EPISODES]


def as_imitation_npz(folder, short=0):
    """Write DEMOS in imitation's legacy format, without the last `short` observations."""
    arrays = {"obs": np.concatenate(OBS)[: -short or None], "acts": np.concatenate(ACTS)}
    cuts, infos = DEMOS.last_steps[:-1] + 1, np.array([{}], dtype=object)
    ends = {"terminal": np.ones(len(OBS), bool), "rews": DEMOS.reward}
    np.savez(folder / "final.npz", indices=cuts, infos=infos, **arrays, **ends)
    return folder / "final.npz"


def save_log(frame, folder):
    frame.to_csv(folder / "log.csv", index=False)
    return folder / "log.csv"
