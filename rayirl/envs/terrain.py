"""A family of gridworlds whose rewards differ, for meta-IRL."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, Discrete

from rayirl.envs.grids import MOVES

SIZE, GOAL = 9, 80
PATCHES = 36


class Terrain(gymnasium.Env[dict[str, int], int]):
    """Go from the top or left edge of a 9 x 9 map to its far corner, over coloured terrains.

    Entering a cell of terrain i gives a reward of -costs[i]. `layout` seeds the map, which is made
    of patches; the goal has terrain 0. The actions are up, right, down and left. An observation
    has the `cell` and its `terrain`.
    """

    def __init__(self, costs: Sequence[float] = (1, 4, 9), layout: int = 0) -> None:
        if not 1 <= len(costs) <= PATCHES or min(costs) <= 0:
            raise ValueError(f"costs must list from 1 to {PATCHES} positive numbers")
        self.costs, rng = np.array(costs, float), np.random.default_rng(layout)
        cells = np.array(list(np.ndindex(SIZE, SIZE)))
        centres = (
            cells[rng.choice(len(cells), PATCHES, replace=False)] + rng.random((PATCHES, 2)) / 9
        )
        self.terrain = np.linalg.norm(cells[:, None] - centres, axis=-1).argmin(1) % len(costs)
        """[cells]: the terrain of each cell."""
        self.terrain[GOAL] = 0
        self.successors = (cells[:, None] + MOVES).clip(0, SIZE - 1) @ [SIZE, 1]
        """[cells, actions]: the cell that each action leads to."""
        self.starts = np.flatnonzero(cells.min(1) == 0)
        self.observation_space = Dict(cell=Discrete(len(cells)), terrain=Discrete(len(costs)))
        self.action_space, self.cell = Discrete(len(MOVES)), 0

    def reset(
        self, *, seed: int | None = None, options: Any = None
    ) -> tuple[dict[str, int], dict[str, Any]]:
        super().reset(seed=seed)
        self.cell = int(self.np_random.choice(self.starts))
        return self.observe(self.cell), {}

    def step(self, action: int) -> tuple[dict[str, int], float, bool, bool, dict[str, Any]]:
        self.cell = int(self.successors[self.cell, action])
        reward = -float(self.costs[self.terrain[self.cell]])
        return self.observe(self.cell), reward, self.cell == GOAL, False, {}

    def observe(self, cell: int) -> dict[str, int]:
        return {"cell": cell, "terrain": int(self.terrain[cell])}

    def expert(self, obs: dict[str, int]) -> int:
        """Return the first action of a cheapest path to the goal."""
        to_go = np.full(len(self.terrain), np.inf)
        for _ in self.terrain:
            to_go[GOAL] = 0
            q = (self.costs[self.terrain] + to_go)[self.successors]
            to_go = q.min(1)
        return int(q[obs["cell"]].argmin())
