"""Making, checking, encoding and solving envs. Importing this package registers rayirl's envs."""

import gymnasium

for _name in ("Modes", "TwoEnds", "TwoSteps", "Bimodal", "Trimodal", "TwinActions", "TwoRoutes"):
    gymnasium.register(f"rayirl/{_name}-v0", f"rayirl.envs.small_mdps:{_name}")
gymnasium.register("rayirl/CoinThenGamble-v0", "rayirl.envs.small_mdps:CoinThenGamble")
gymnasium.register("rayirl/ShapedLake-v0", "rayirl.envs.lakes:ShapedLake", max_episode_steps=100)
gymnasium.register(
    "rayirl/Gridworld-v0", "rayirl.envs.grids:Gridworld", max_episode_steps=50, reward_threshold=-49
)
gymnasium.register("rayirl/Plant-v0", "rayirl.envs.plant:Plant")
gymnasium.register("rayirl/Throttle-v0", "rayirl.envs.plant:Throttle")
gymnasium.register("rayirl/PointMaze-v0", "rayirl.envs.maze:PointMaze", max_episode_steps=60)
gymnasium.register("rayirl/Terrain-v0", "rayirl.envs.terrain:Terrain", max_episode_steps=60)
