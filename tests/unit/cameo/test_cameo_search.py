import math
from collections import Counter

import gymnasium
import numpy as np
import pytest
from scipy.signal import lfilter

import rayirl
from rayirl.cameo import diagnostics, metropolis
from rayirl.cameo.archive import Archive
from rayirl.cameo.chains import Posterior
from rayirl.cameo.crew import SAMPLERS, new_archive
from rayirl.cameo.judge import Judge
from rayirl.cameo.params import CameoParams
from rayirl.cameo.search import Search, local_crews
from rayirl.cameo.selection import select
from rayirl.cameo.task import Task
from rayirl.envs.spec import EnvSpec
from rayirl.io import storage
from rayirl.service.playing import evaluate

SMALL_GRID = {"size": 3, "max_episode_steps": 12}


def task_of(env="rayirl/Gridworld-v0", config=SMALL_GRID, **params):
    return Task.survey(
        EnvSpec(id=env, config=config), CameoParams(**{"success_return": -11} | params)
    )


def searched(task, rounds, crews=1, seed=0):
    search = Search(task, seed, crews, local_crews(task, crews))
    for _ in range(rounds):
        search.last = search.metrics(search.round())
    return search


def policy_set(search, episodes=20):
    return select(search, search.task.env, episodes, search.task.max_steps).policies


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
    judge, rng, state, counts = Judge(task), np.random.default_rng(0), {}, Counter()
    sampler, archive = Posterior(judge, 256), new_archive(task)
    for step in range(1500):
        sampler.step(state, archive, rng)
        if step >= 300 and step % 20 == 0:
            ((_, played),) = judge.play(state["thetas"], 1, rng, traced=True)
            for trace, n in zip(
                played.traces[:, 0, :, 0].tolist(), played.lengths[:, 0], strict=True
            ):
                counts[tuple(trace[: n + 1]) if n < 12 else "fails"] += 1
    assert (
        sum(abs(counts[path] / counts.total() - mass / total) for path, mass in exact.items()) / 2
        < 0.05
    )


def test_the_walled_prior_by_hand():
    assert metropolis.walled_log_prior(np.array([[0.5, -1, 2, -3]])).item() == -(9 + 64) / 4


def test_diagnostics_against_an_autoregression():
    draws = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=(4000, 8)), axis=0)
    assert diagnostics.effective_sample_size(draws) == pytest.approx(
        draws.size * 0.2 / 1.8, rel=0.15
    )
    assert diagnostics.r_hat(draws) < 1.01 < 1.2 < diagnostics.r_hat(draws + np.arange(8))


def test_archive_finds_every_path_and_the_set_policy(tmp_path):
    search = searched(task_of(), rounds=25, crews=2)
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


def test_chance_that_the_survey_missed_exports_no_gambler():
    task = task_of("sample_envs:FarCoin", {}, success_return=0.9, max_steps=20)
    model = policy_set(searched(task.model_copy(update={"deterministic": True}), 2))
    assert [policy.act([0]) for policy in model] == [1]
    assert model[0].max_steps == 20


def test_the_luckiest_of_many_noisy_policies_are_not_exported():
    search = searched(task_of("Blackjack-v1", {}, success_return=0.1), 4)  # The optimum is -0.05.
    assert search.archive.succeeding.sum() > 2
    assert len(policy_set(search)) == 0


@pytest.mark.parametrize("method", SAMPLERS)
def test_every_method_succeeds_and_continues_from_a_checkpoint(method, tmp_path):
    task = task_of(method=method, chains=32, exchange_every=6)
    unbroken = searched(task, 4, crews=2)
    storage.write_checkpoint(tmp_path / "state", unbroken.state())
    restored = searched(task, 0, crews=2)
    restored.restore(storage.read_checkpoint(tmp_path / "state"))
    for search in (unbroken, restored):
        for _ in range(3):
            search.last = search.metrics(search.round())
    np.testing.assert_equal(restored.archive.whole(), unbroken.archive.whole())
    assert restored.last == unbroken.last
    assert unbroken.last["search/best_return"] == -4
    assert ("posterior/r_hat" in unbroken.last) == (method == "posterior")


def test_new_crews_at_every_round_change_nothing():
    task = task_of("CartPole-v1", {}, success_return=50, archive_size=40)
    kept, replaced = searched(task, 5, crews=3), searched(task, 0, crews=3)
    for _ in range(5):
        replaced.call = local_crews(task, 3)
        replaced.round()
    np.testing.assert_equal(replaced.archive.whole(), kept.archive.whole())
    assert len(kept.archive) == 40
    assert kept.archive.failing <= 10


def test_merging_keeps_the_best_and_adds_the_visits():
    hub, *copies = (Archive(8, 1, success_return=0) for _ in range(3))
    for copy, score in zip(copies, (5, 3), strict=True):
        copy.put(7, np.float32([score]), score)
        copy.visit(np.array([7, 7, 9]))
        hub.merge(copy.changes())
    assert (hub.thetas[0, 0], hub.visits[0], len(hub)) == (5, 4, 1)
    assert not hub.put(7, np.float32([0]), -1)


def test_a_set_plays_for_as_long_as_the_env_allows():
    task = task_of("Pendulum-v1", {"max_episode_steps": 5}, success_return=-1e3, max_policies=1)
    longer = task.env.with_config({"max_episode_steps": 9})
    metrics, _ = evaluate(policy_set(searched(task, 1)), longer, 2, 0, None)
    assert metrics["eval/length_mean"] == 9


def test_the_mean_of_proposals_counts_those_that_add_nothing():
    task = task_of("CartPole-v1", {"max_episode_steps": 9}, success_return=9)
    assert 8.7 < searched(task, 3).last["search/return_mean"] <= 9
