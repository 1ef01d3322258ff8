from types import SimpleNamespace

from rayirl import SweepResult


def best_of(*rows, mode="max"):
    """Each row is (configuration, env, score), where no score is a failure."""
    trials = [
        SimpleNamespace(
            config_id=config,
            env=env,
            status="failed" if score is None else "finished",
            metrics={"score": score},
        )
        for config, env, score in rows
    ]
    best = SweepResult("sweep", "", "score", mode, trials).best
    return best and (best.config_id, best.metrics["score"])


def test_the_best_trial_of_the_best_mean():
    rows = [("a", "x", 9), ("a", "x", 0), ("b", "x", 5), ("b", "x", 6)]
    assert (best_of(*rows), best_of(*rows, mode="min")) == (("b", 6), ("a", 0))


def test_a_tie_on_one_env_leaves_the_choice_to_the_others():
    assert best_of(("a", "x", 500), ("b", "x", 500), ("a", "y", -500), ("b", "y", -80)) == (
        "b",
        500,
    )


def test_failed_seeds_count_against_a_configuration():
    assert best_of(("a", "x", 400), ("a", "x", None), ("b", "x", 398), ("b", "x", 398))[0] == "b"
    assert best_of(("a", "x", None)) is None


def test_among_equal_seeds_the_longest_trained_model_is_best():
    trials = [
        SimpleNamespace(
            config_id="a",
            env="x",
            status="finished",
            metrics={"score": 5, "model/env_steps": steps},
        )
        for steps in (1000, 5000, 2000)
    ]
    assert SweepResult("sweep", "", "score", "max", trials).best is trials[1]
