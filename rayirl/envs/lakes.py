"""FrozenLake with a shaped reward, as in figures 4.13 to 4.15 of the thesis."""

from typing import Any

import numpy as np
from gymnasium.envs.toy_text.frozen_lake import MAPS, FrozenLakeEnv

ALL_MAPS = {"3x3": ["SFF", "FFH", "FFG"], **MAPS}


class ShapedLake(FrozenLakeEnv):
    """FrozenLake where entering a cell earns 1 / (1 + its Manhattan distance to the goal).

    A hole earns nothing. With `one_step` every move ends the episode and episodes start on any
    safe cell, so returns are single rewards, as in figure 4.15.
    """

    def __init__(self, map_name: str = "3x3", one_step: bool = False, **options: Any) -> None:
        if map_name not in ALL_MAPS:
            raise ValueError(f"map_name must be one of {', '.join(ALL_MAPS)}")
        super().__init__(**{"desc": ALL_MAPS[map_name], **options})
        cells = self.desc.ravel()
        positions = np.argwhere(np.ones_like(self.desc, dtype=bool))
        distance = np.abs(positions - positions[cells == b"G"][0]).sum(axis=1)
        rewards = np.where(cells == b"H", 0.0, 1 / (1 + distance))
        safe = np.isin(cells, [b"S", b"F"])
        for state in np.flatnonzero(safe).tolist():
            for action, outcomes in self.P[state].items():
                self.P[state][action] = [
                    (probability, to, float(rewards[to]), terminated or one_step)
                    for probability, to, _, terminated in outcomes
                ]
        if one_step:
            self.initial_state_distrib = safe / safe.sum()
