"""Compare meta_irl, given one demonstration of a new task, with learning afresh and with pooling.

python benchmarks/meta_irl.py [related] [independent]

A reward is scored by planning with it on new maps: the optimal cost over that plan's true cost.
"""

import os
import tempfile
from collections import defaultdict
from functools import partial
from statistics import fmean

import numpy as np
import pandas as pd
from common import SEEDS, header, main, row, spread
from local import local_sweep

import rayirl
from rayirl.envs.tabular import TabularMDP
from rayirl.envs.terrain import GOAL, Terrain

GAMMA, TASKS, EPISODES, NEW_TASKS, NEW_MAPS = 0.99, 12, 10, 3, 10
TRUE_GAMMA = 0.99  # The demonstrator's, and that of the scores.
META_STEPS, STEPS = 60_000, 4_000


def related(rng):
    """One terrain is always cheap and one costly. Of two pairs, one or the other is costly."""
    first, second = rng.permutation([rng.uniform(1, 2), rng.uniform(5, 10)])
    return [1, 10, first, first, second, second]


def independent(rng):
    """Each of four terrains has a cost of its own."""
    return (10 ** rng.random(4)).tolist()


def table_of(env, reward):
    """The env's MDP, where `reward(obs, terminated)` is paid for arriving in a cell."""
    rewards = np.array(
        [reward(env.observe(cell), cell == GOAL) for cell in range(len(env.terrain))]
    )
    after = env.successors[..., None]
    start = np.isin(np.arange(len(after)), env.starts) / len(env.starts)
    return TabularMDP(np.ones(after.shape), after, rewards[after], after == GOAL, start)


def optimal_policy(table, gamma=TRUE_GAMMA):
    best = table.optimal_actions(gamma)
    return best / best.sum(1, keepdims=True)


def true_table(env):
    return table_of(env, lambda obs, _: -env.costs[obs["terrain"]])


def task(config, episodes, rng):
    """An entry of `tasks`, with optimal demonstrations."""
    env, steps = Terrain(**config), []
    policy = optimal_policy(true_table(env))
    for episode in range(episodes):
        obs, terminated = env.reset(seed=int(rng.integers(2**31)))[0], False
        while not terminated:
            action = rng.choice(4, p=policy[obs["cell"]])
            after, _, terminated, _, _ = env.step(action)
            step = {"episode": episode, "action": action, "terminated": terminated}
            steps.append(step | {"truncated": False, "obs": obs, "next_obs": after})
            obs = after
    path = f"{tempfile.mkdtemp(dir=os.environ['RAYIRL_HOME'])}/demos.csv"
    pd.json_normalize(steps).to_csv(path, index=False)
    return {"env_config": config, "demos": path}


def score(model, costs):
    """The optimal cost over that of planning with the model's reward, or with none, on new maps."""
    reward, values = rayirl.load(model).reward if model else lambda *_: -1.0, []
    for layout in range(NEW_MAPS):
        true = true_table(env := Terrain(costs, layout))
        learnt = table_of(env, lambda obs, terminated: reward(obs, 0, obs, terminated))
        policies = optimal_policy(true), optimal_policy(learnt, GAMMA)
        values.append([true.start_value(TRUE_GAMMA, policy) for policy in policies])
    best, own = np.mean(values, 0)
    return best / own


def train(algorithm, tasks, steps, seed, params=(), **more):
    (trial,) = local_sweep(
        env="rayirl/Terrain-v0",
        algorithm=algorithm,
        tasks=tasks,
        params={"gamma": GAMMA, **dict(params)},
        seeds=[seed],
        stop={"env_steps": steps},
        evaluation={"episodes": 1, "every": 10**9},
        **more,
    )
    return str(trial.model)


def draw(family, rng):
    return {"costs": family(rng), "layout": int(rng.integers(NEW_MAPS, 2**31))}


def compare(family):
    """Print each method's score: over the seeds, of the mean over new tasks."""
    scores = defaultdict(list)
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        tasks = [task(draw(family, rng), EPISODES, rng) for _ in range(TASKS)]
        meta = train("meta_irl", tasks, META_STEPS, seed)
        pooled = train("meta_irl", tasks, META_STEPS, seed, {"context_size": 0})
        found = defaultdict(list)
        for config in (draw(family, rng) for _ in range(NEW_TASKS)):
            one, five = ([task(config, episodes, rng)] for episodes in (1, 5))
            adapt = partial(train, "meta_irl", steps=STEPS, seed=seed)
            models = {
                "`meta_irl`, 1 demonstration": adapt(one, init_from=meta),
                "Pooled, then fine-tuned on 1": adapt(one, init_from=pooled),
                "Afresh, 1": adapt(one),
                "Afresh, 5": adapt(five),
                "Afresh, 5, told that only the terrain matters": adapt(
                    five, params={"reward_features": ["terrain"]}
                ),
                "`dist_irl` afresh, 5": train("dist_irl", five, STEPS, seed),
                "A shortest path": None,
            }
            for name, model in models.items():
                found[name].append(score(model, config["costs"]))
        for name, values in found.items():
            scores[name].append(fmean(values))
    header(family.__name__, "Optimal cost over its own")
    for name, values in scores.items():
        row(name, spread(values, min, 2))


if __name__ == "__main__":
    main(ray=False, **{each.__name__: partial(compare, each) for each in (related, independent)})
