"""`dagger` beside `bc` with as many labels, on LunarLander with Gymnasium's hand-written pilot."""

import os
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

from common import SEEDS, header, main, row, spread
from gymnasium.envs.box2d.lunar_lander import heuristic
from local import local_sweep

from rayirl.data.demos.table_files import write_table
from rayirl.data.demos.trajectories import from_episodes
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator, episode_seeds
from rayirl.envs.spec import EnvSpec

STEPS, EPISODES = 20_000, 100


def discrete(obs):
    return heuristic(SimpleNamespace(unwrapped=SimpleNamespace(continuous=False)), obs)


def continuous(obs):
    return heuristic(SimpleNamespace(unwrapped=SimpleNamespace(continuous=True)), obs)


def demonstrations(env, pilot, labels, seed):
    """Write the pilot's first `labels` steps to a file."""
    evaluator, episodes = Evaluator(EnvSpec(id=env), 1), []
    for episode_seed in episode_seeds(seed, "demonstrations", labels):
        evaluator.max_steps = min(labels - sum(len(each.rewards) for each in episodes), 1_000)
        if evaluator.max_steps:
            episodes += evaluator.play(lambda seen: [pilot(*seen)], [episode_seed], traced=True)
    path = Path(os.environ["RAYIRL_HOME"], "demos.parquet")
    write_table(from_episodes("", episodes, Encoding.of(evaluator.envs[0].observation_space)), path)
    return str(path)


def compare(env, pilot, budgets=(300, 1_500), seeds=SEEDS):
    """Each trial's return is a fraction of the pilot's on the same episodes."""
    evaluator = Evaluator(EnvSpec(id=env), 1)

    def pilots_return(seed):
        seeds = episode_seeds(seed, "final", EPISODES)
        return fmean(each.env_return for each in evaluator.play(lambda x: [pilot(*x)], seeds))

    def fraction(seed, **keys):
        shared = {"name": "x", "env": env, "seeds": [seed], "stop": {"env_steps": STEPS}}
        (trial,) = local_sweep(**shared, evaluation={"episodes": EPISODES, "every": 10**9}, **keys)
        return trial.metrics["eval/return_mean"] / pilots[seed]

    pilots = {seed: pilots_return(seed) for seed in seeds}
    header(f"{env}, whose pilot scores {fmean(pilots.values()):.0f}", "`dagger`", "`bc`")
    for labels in budgets:
        asking = {"algorithm": "dagger", "expert": f"dagger:{pilot.__name__}"}
        dagger = [fraction(seed, **asking, params={"max_queries": labels}) for seed in seeds]
        cloning = {"algorithm": "bc", "params": {"holdout": 0}}
        bc = [fraction(x, **cloning, demos=demonstrations(env, pilot, labels, x)) for x in seeds]
        row(f"{labels:,} labels", spread(dagger, min, 2), spread(bc, min, 2))


if __name__ == "__main__":
    main(
        ray=False,
        discrete=lambda: compare("LunarLander-v3", discrete),
        continuous=lambda: compare("LunarLanderContinuous-v3", continuous),
    )
