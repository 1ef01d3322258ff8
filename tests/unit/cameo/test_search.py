"""The archive, checkpoints, replaced workers and metrics of a search."""

import numpy as np
import pytest
from cameo_envs import doors
from cameo_searches import METHODS, policy_set, searched, task_of

from rayirl.cameo.archive import Archive
from rayirl.cameo.search import local_workers
from rayirl.io import storage
from rayirl.service.playing import evaluate


@pytest.mark.parametrize("method", METHODS)
def test_every_method_continues_from_a_checkpoint(method, tmp_path):
    task = task_of(method=method, chains=32, exchange_every=6)
    unbroken = searched(task, 4, workers=2)
    storage.write_checkpoint(tmp_path / "state", unbroken.state())
    restored = searched(task, 0, workers=2)
    restored.restore(storage.read_checkpoint(tmp_path / "state"))
    for search in (unbroken, restored):
        for _ in range(3):
            search.last = search.metrics(search.round())
    np.testing.assert_equal(restored.archive.snapshot(), unbroken.archive.snapshot())
    assert restored.last == unbroken.last
    assert ("posterior/r_hat" in unbroken.last) == (method == "posterior")


def test_new_workers_at_every_round_change_nothing():
    task = task_of("CartPole-v1", {}, success_return=50, archive_size=40)
    kept, replaced = searched(task, 5, workers=3), searched(task, 0, workers=3)
    for _ in range(5):
        replaced.on_workers = local_workers(task, 3)
        replaced.round()
    np.testing.assert_equal(replaced.archive.snapshot(), kept.archive.snapshot())
    assert len(kept.archive) == 40
    assert kept.archive.failing <= 10


def test_merging_keeps_the_best_and_adds_the_visits():
    coordinator, *copies = (Archive(8, 1, success_return=0) for _ in range(3))
    for copy, score in zip(copies, (5, 3), strict=True):
        copy.put(7, np.float32([score]), score)
        copy.visit(np.array([7, 7, 9]))
        coordinator.merge(copy.changes())
    assert (coordinator.thetas[0, 0], coordinator.visits[0], len(coordinator)) == (5, 4, 1)
    assert not coordinator.put(7, np.float32([0]), -1)


def test_a_set_plays_for_as_long_as_the_env_allows():
    task = task_of("Pendulum-v1", {"max_episode_steps": 5}, success_return=-1e3, max_policies=1)
    longer = task.env.with_config({"max_episode_steps": 9})
    metrics, _ = evaluate(policy_set(searched(task, 1)), longer, 2, 0, None)
    assert metrics["eval/length_mean"] == 9


def test_the_mean_of_proposals_counts_those_that_add_nothing():
    task = task_of("CartPole-v1", {"max_episode_steps": 9}, success_return=9)
    assert 8.7 < searched(task, 3).last["search/return_mean"] <= 9


def test_a_search_does_not_score_on_its_reference_episodes():
    """If it did, and they were unlucky, nothing would ever succeed."""
    task = doors({"reward_noise": 3})
    first, second = (searched(task, 1, seed=seed).archive for seed in (0, 1))
    assert not {*first.scores[: len(first)]} & {*second.scores[: len(second)]}
