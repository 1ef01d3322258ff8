"""CAMEO finds the behaviours that an env has, and exports each of them once."""

import math
from collections import Counter

import cameo_searches
import gymnasium
import numpy as np
import pytest
from cameo_envs import UNSEEDED, doors, of_functions
from cameo_searches import METHODS, SMALL_GRID, policy_set, task_of
from loops import SEED

import rayirl
from rayirl.cameo.chains import PosteriorChains
from rayirl.cameo.evaluator import PolicyEvaluator
from rayirl.cameo.selection import select
from rayirl.cameo.worker import new_archive


@pytest.fixture(autouse=True)
def repeatable_noise():
    UNSEEDED["rng"] = np.random.default_rng(SEED)


def searched(task, rounds, workers=1):
    return cameo_searches.searched(task, rounds, workers, SEED)


def paths_to_the_goal(path=(0,)):
    if path[-1] == 8:
        return [path]
    moves = gymnasium.make("rayirl/Gridworld-v0", size=3).unwrapped.P[path[-1]].values()
    return [
        p for ((_, to, _, _),) in moves if to not in path for p in paths_to_the_goal((*path, to))
    ]


def test_posterior_against_an_exact_target():
    """With a table of N(0, 1) logits, a path of L moves has prior mass 4^-L."""
    prior = {path: 4.0 ** -(len(path) - 1) for path in paths_to_the_goal()}
    exact = {path: mass * math.exp(-(len(path) - 1) / 2) for path, mass in prior.items()}
    exact["fails"] = (1 - sum(prior.values())) * math.exp(-12 / 2)
    total = sum(exact.values())
    assert exact["fails"] / total == pytest.approx(0.4288, abs=1e-4)

    task = task_of(method="posterior", hidden=(), temperature=2)
    evaluator, rng, state, counts = (
        PolicyEvaluator(task),
        np.random.default_rng(SEED),
        {},
        Counter(),
    )
    sampler, archive = PosteriorChains(evaluator, 256), new_archive(task)
    for step in range(1500):
        sampler.step(state, archive, rng)
        if step >= 300 and step % 20 == 0:
            ((_, played),) = evaluator.play(state["thetas"], 1, rng, traced=True)
            for trace, n in zip(
                played.traces[:, 0, :, 0].tolist(), played.lengths[:, 0], strict=True
            ):
                counts[tuple(trace[: n + 1]) if n < 12 else "fails"] += 1
    assert (
        sum(abs(counts[path] / counts.total() - mass / total) for path, mass in exact.items()) / 2
        < 0.05
    )


@pytest.mark.parametrize("method", METHODS)
def test_every_method_finds_a_shortest_path(method):
    search = searched(task_of(method=method, chains=32, exchange_every=6), 7, workers=2)
    assert search.last["search/best_return"] == -4


@pytest.mark.parametrize("method", ["archive", "posterior"])
@pytest.mark.parametrize("resampled", [False, True], ids=["random start", "random steps"])
@pytest.mark.parametrize("params", [{}, of_functions("door", "last_noise")], ids=["default", "own"])
def test_the_search_and_the_set_count_two_doors(method, resampled, params):
    search = searched(doors({"resampled": resampled}, method=method, **params), 2, workers=2)
    assert search.last["search/behaviours"] == 2
    assert [policy.act([-1, 0]) for policy in policy_set(search)] == [0, 1]


@pytest.mark.parametrize(("seeded", "noise"), [(False, "last_noise"), (True, "own_noise")])
def test_noise_that_no_seed_controls_adds_no_policy(seeded, noise):
    search = searched(doors({"seeded": seeded}, **of_functions("door", noise)), 2, workers=2)
    selection = select(search, search.task.env, 20, 3)
    assert search.last["search/behaviours"] > 20
    assert [policy.act([-1, 0]) for policy in selection.policies] == [0, 1]
    assert selection.unresolved > 10


@pytest.mark.parametrize("seeded", [True, False])
def test_randomness_that_the_probe_missed_adds_no_path(seeded):
    task = task_of("cameo_envs:LateCoin", {"seeded": seeded}, success_return=12, max_steps=12)
    search = searched(task.model_copy(update={"deterministic": True}), 3)
    assert search.last["search/behaviours"] == 2
    selection = select(search, task.env, 20, 12)
    assert (len(selection.policies), selection.rescored[0].varied) == (1, True)


def test_archive_finds_every_path_and_the_set_policy(tmp_path):
    search = searched(task_of(), rounds=25, workers=2)
    # The last path takes 15 rounds on average, with a long tail.
    while search.last["search/behaviours"] < 12 and search.rounds < 200:
        search.last = search.metrics(search.round())
    policy_set(search).save(tmp_path)
    model, env = rayirl.load(tmp_path), gymnasium.make("rayirl/Gridworld-v0", **SMALL_GRID)
    walked = []
    for policy in model:
        path = [env.reset()[0]]
        while path[-1] != 8:
            path.append(env.step(policy.act(path[-1]))[0])
        walked.append(tuple(path))
    assert sorted(walked) == sorted(paths_to_the_goal())
    assert list(model.table["path"]) == [" ".join(map(str, path)) for path in walked]
    assert list(model.table["return_mean"]) == sorted(
        (1 - len(path) for path in walked), reverse=True
    )
    assert (model.set_policy[0], model.set_policy[4]) == ([1, 2], [0, 1, 2, 3])
    assert search.last["search/acceptance"] == 1  # A path has one return, so no move loses.
    assert np.array_equal(rayirl.load(f"{tmp_path}#3").theta, model[3].theta)
    with pytest.raises(rayirl.InputError, match="no policy 12: its ids are 0 to 11"):
        rayirl.load(f"{tmp_path}#12")


def test_paths_in_an_env_with_no_table():
    model = policy_set(
        searched(task_of("sample_envs:Corridor", {}, max_steps=6, success_return=-5), 3)
    )
    assert set(model.table["path"]) == {"1 2 4", "1 3 4", "1 2 3 4", "1 3 2 4"}
    assert model.set_policy[1] == [8, 9]


def test_continuous_actions_and_default_descriptors():
    task = task_of("sample_envs:Slider", {"max_episode_steps": 30}, success_return=-15)
    model = policy_set(searched(task, 4))
    assert len(model) > 15
    assert (model.table["return_mean"] >= -15).all()
    assert (model.table["cvar"] <= model.table["return_mean"]).all()
    assert model.table["drift"].min() < -0.03 < 0.03 < model.table["drift"].max()
    assert task.env.make().action_space.contains(model[-1].act([0.5]))


def test_a_lucky_policy_is_not_exported():
    task = task_of("rayirl/Bimodal-v0", {}, success_return=7, episodes=2)
    search = searched(task, 3)
    assert search.archive.succeeding.any()
    assert len(policy_set(search)) == 0


def test_randomness_that_the_probe_missed_exports_no_risky_policy():
    task = task_of("sample_envs:FarCoin", {}, success_return=0.9, max_steps=20)
    model = policy_set(searched(task.model_copy(update={"deterministic": True}), 2))
    assert [policy.act([0]) for policy in model] == [1]
    assert model[0].max_steps == 20


def test_the_luckiest_of_many_noisy_policies_are_not_exported():
    search = searched(task_of("Blackjack-v1", {}, success_return=0.1), 4)  # The optimum is -0.05.
    assert search.archive.succeeding.sum() > 2
    assert len(policy_set(search)) == 0
