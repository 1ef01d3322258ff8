"""Explanations of rewards whose weights are known."""

from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.feature_names import selected_features
from rayirl.envs.learnt_reward import Reward
from rayirl.envs.reward_sample import RewardSample
from rayirl.envs.transitions import Transitions
from rayirl.errors import InputError
from rayirl.report.explanation import (
    DISAGREEMENT,
    OCCUPANCY,
    ONE_SEED,
    SMALLEST,
    Explanation,
    Spread,
)
from rayirl.report.explanation_figure import explanation_figure

ENCODING = Encoding.of(Dict(gap=Box(-9, 9, ()), lane=Discrete(3, start=1), speed=Box(-9, 9, ())))


def steps(lanes, seed):
    """Rows are gap, speed and lane. Lane 1 ends the episode where the gap is large."""
    rng = np.random.default_rng(seed)
    obs = np.c_[rng.normal(0, [1, 2], (400, 2)), rng.choice(lanes, 400)].astype(np.float32)
    return Transitions(obs, np.zeros(400, int), obs, (obs[:, 0] > 1) & (obs[:, 2] == 0))


def reward(third_lane=0.0, speed=0.02):
    layer = {
        "0.weight": np.array([[-0.01, speed, 0, 0.03, third_lane, 0.2]]),
        "0.bias": np.zeros(1),
    }
    weights = layer | {"shift": np.zeros(2), "gain": np.ones(2)}
    sample = RewardSample.of(steps([0, 1], 0), steps([0, 1, 2], 1), ())
    return Reward(ENCODING, Actions(count=2), "next_obs", 0.9, weights, sample=sample)


def test_effects_are_the_weights_times_the_standard_deviations():
    found = Explanation([reward(third_lane=0.005)]).described()
    speed, lane, gap = found["features"]
    assert [each["name"] for each in found["features"]] == ["speed", "lane", "gap"]
    assert speed["effect"] == pytest.approx(0.02 * speed["std"], rel=0.02)
    assert gap["effect"] == pytest.approx(-0.01 * gap["std"], rel=0.02)
    assert (lane["effect"], lane["best"], lane["worst"]) == (pytest.approx(0.03, rel=0.02), 2, 1)
    assert (
        found["best_states"][0]["state"]["speed"]
        > 3
        > -3
        > found["worst_states"][0]["state"]["speed"]
    )
    assert all(0.5 < each["reward"] < 3.5 for each in found["endings"]) and found["endings"]
    assert (speed["low"], found["notes"]) == (None, [OCCUPANCY, ONE_SEED])


def test_seeds_disagree_where_nothing_was_demonstrated():
    explanation = Explanation(
        [reward(x, speed) for x, speed in [(0.5, 0.02), (-0.5, 0.021), (0, 0.022)]]
    )
    found = explanation.described()
    assert {each["state"]["lane"] for each in found["disagreements"]} == {3}
    assert not any(each["demonstrated"] for each in found["disagreements"])
    assert DISAGREEMENT in found["notes"]
    by_name = {each["name"]: each for each in found["features"]}
    assert by_name["lane"]["low"] < 0.04 and by_name["speed"]["low"] > 0
    explanation_figure(explanation, r"$\not math$").draw_without_rendering()


def test_the_interval_holds_another_seed_nine_times_in_ten():
    values = np.random.default_rng(0).normal(size=(6, 4000))
    _, low, high = Spread.of(values[:5])
    assert np.mean((low < values[5]) & (values[5] < high)) == pytest.approx(0.9, abs=0.015)


def test_features_are_selected_by_name_key_or_index():
    encoding = Encoding.of(Dict(arm=Box(0, 1, (2,)), armed=Box(0, 1, ())))
    assert selected_features(encoding, (), ["ARM"]).tolist() == [True, True, False]
    assert selected_features(encoding, (), ["arm[1]", 2]).tolist() == [False, True, True]
    mixed = Encoding.of(Tuple([Discrete(3), Box(0, 1, ())]))  # A row has the category last.
    assert selected_features(mixed, (), [0]).tolist() == [False, True]
    assert selected_features(mixed, ("gear", "rpm"), ["gear"]).tolist() == [False, True]
    for wanted, message in [("sped", "Did you mean 'speed'"), (3, "0 to 2")]:
        with pytest.raises(InputError, match=message):
            selected_features(ENCODING, (), [wanted])


def test_agreement_on_the_smallest_reward_is_not_called_certainty():
    fitted = replace(reward(), from_expected_outcomes=True)
    assert Explanation([fitted, fitted]).notes() == [SMALLEST]


def test_the_best_states_are_not_copies_of_one():
    near = replace(steps([0], 0), terminated=np.zeros(400, bool))
    near.obs[:5] = [[-4, 8 + 0.001 * each, 0] for each in range(5)]
    sampled = replace(reward(), sample=RewardSample.of(near, near, ()))
    speeds = [each.features["speed"] for each in Explanation([sampled]).states["best_states"]]
    assert [speed > 7.9 for speed in speeds] == [True, False, False]
