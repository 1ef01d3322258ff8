"""Behaviour descriptors and cell ids."""

import numpy as np
import pytest
from cameo_searches import evaluator_of, random_thetas

from rayirl.errors import EnvError


def test_a_cell_id_ignores_slips_and_unreachable_states():
    evaluator = evaluator_of("FrozenLake-v1", hidden=())
    up = np.tile(np.float32([0, 0, 0, 1]), (16, 1))  # Never leaves the top row.
    elsewhere, reached = up.copy(), up.copy()
    elsewhere[9], reached[2] = [1, 0, 0, 0], [1, 0, 0, 0]
    thetas = np.stack([up, up, elsewhere, reached]).reshape(4, -1)
    cell_ids = evaluator.evaluate(thetas, 1, np.random.default_rng(0)).cell_ids
    assert cell_ids[0] == cell_ids[1] == cell_ids[2] != cell_ids[3]


def test_a_deterministic_cell_id_is_the_path():
    evaluator = evaluator_of("rayirl/Gridworld-v0", {"size": 3})
    ((thetas, outcomes),) = evaluator.play(
        random_thetas(evaluator, 2000), 1, np.random.default_rng(0), True
    )
    paths = [trace.tobytes() for trace in outcomes.traces[:, 0, :, 0].copy()]
    cell_ids = evaluator.summarise(thetas, outcomes).cell_ids.tolist()
    assert len(set(paths)) == len(set(cell_ids)) == len(set(zip(paths, cell_ids, strict=True))) > 10


@pytest.mark.parametrize(("max_steps", "behaviours"), [(2, 1), (3, 2)])
def test_a_cell_id_ignores_states_beyond_the_time_limit(max_steps, behaviours):
    evaluator = evaluator_of("FrozenLake-v1", hidden=(), max_steps=max_steps)
    thetas = np.tile(np.float32([0, 0, 0, 1]), (2, 16, 1))  # Up, which slips along the top row.
    thetas[1, 2] = [1, 0, 0, 0]  # State 2 is first met at the third step.
    cell_ids = evaluator.evaluate(thetas.reshape(2, -1), 1, np.random.default_rng(0)).cell_ids
    assert len(set(cell_ids)) == behaviours


def test_descriptors_by_hand():
    descriptors = {"mean_obs_0": (0, 4), "sample_envs:last_place": None}
    evaluator = evaluator_of("sample_envs:Counter", {"ends_at": 4}, descriptors=descriptors)
    ((_, outcomes),) = evaluator.play(
        random_thetas(evaluator, 1), 2, np.random.default_rng(0), True
    )
    assert evaluator.descriptor.describe(outcomes).tolist() == [[1.5, 3]]


@pytest.mark.parametrize(
    ("name", "message"), [("raises", "raised KeyError"), ("gives_nan", "gave NaN")]
)
def test_a_bad_descriptor_is_named(name, message):
    evaluator = evaluator_of("CartPole-v1", descriptors=f"sample_envs:{name}")
    with pytest.raises(EnvError, match=f"descriptor sample_envs:{name} {message}"):
        evaluator.evaluate(random_thetas(evaluator, 2), 1, np.random.default_rng(0))
