"""Action masks and joint actions."""

import itertools

import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from rayirl.envs.actions import Actions
from rayirl.envs.checks import check_env
from rayirl.envs.masks import random_legal, read_mask
from rayirl.envs.spec import EnvSpec
from rayirl.envs.tabular import TabularMDP
from rayirl.errors import EnvError, InputError

SOURCES = {"info": "info['action_mask']", "method": "action_masks()", "obs": "observation["}


def vault(action_mask=True, **config):
    return EnvSpec(id="users_envs:Vault", config=config, action_mask=action_mask)


@pytest.mark.parametrize("source", SOURCES)
def test_an_unused_mask_is_named_and_the_advice_works(source):
    with pytest.raises(EnvError, match=r"illegal action.*add `action_mask: true`") as raised:
        check_env(vault(False, source=source))
    assert SOURCES[source] in str(raised.value)
    assert check_env(vault(source=source)) == []


def test_a_mask_that_is_unused_and_not_enforced_gets_a_note():
    (note,) = check_env(EnvSpec(id="Taxi-v3"))
    assert "offers an action mask in info['action_mask'], which is not used" in note


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"fault": "empty"}, "allows no action, and the episode has not ended"),
        ({"fault": "short"}, "has length 2, and must have length 3"),
        ({"fault": "indices"}, r"is \[0, 1, 2\]. Give 1 for each legal action"),
        ({"source": "none"}, "gave no mask"),
    ],
)
def test_a_bad_mask_is_named(config, message):
    with pytest.raises(EnvError, match=message):
        check_env(vault(**config))


def test_a_mask_needs_discrete_actions():
    with pytest.raises(InputError, match="action_mask: a mask needs discrete actions"):
        EnvSpec(id="Pendulum-v1", action_mask=True).make()


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(-3, 3)), min_size=1, max_size=4))
def test_joint_actions_are_every_combination_once(entries):
    sizes, starts = zip(*entries, strict=True)
    space = spaces.MultiDiscrete(sizes, start=starts)
    actions = Actions.parse(Actions.of(space).model_dump(mode="json"))
    combinations = itertools.product(*(range(start, start + size) for size, start in entries))
    assert actions.values == list(map(list, combinations))
    indices = np.arange(actions.count)
    assert all(action in space for action in actions.at(indices))
    assert actions.read(actions.at(indices)).tolist() == indices.tolist()


@pytest.mark.parametrize("space", [spaces.MultiBinary(14), spaces.MultiDiscrete([1000] * 9)])
def test_too_many_joint_actions(space):
    with pytest.raises(InputError, match="joint actions, and the limit is 10,000"):
        Actions.of(space)


@pytest.mark.parametrize(
    "mask",
    [
        (np.int8([0, 1]), np.int8([1, 0, 1])),
        [False, True, True, False, True],
        [0, 0, 0, 1, 0, 1],
        np.array([[0, 0, 0], [1, 0, 1]]),
    ],
)
def test_each_convention_for_joint_masks(mask):
    actions = Actions.of(spaces.MultiDiscrete([2, 3]))
    assert read_mask(mask, actions).tolist() == [0, 0, 0, 1, 0, 1]


@pytest.mark.parametrize("mask", [[1, 0, 0, 1], [[1, 0], [0, 1]], np.eye(2, dtype=bool)])
def test_an_ambiguous_mask_is_one_for_each_entry_and_once_checked_reads_as_itself(mask):
    actions = Actions.of(spaces.MultiBinary(2))
    checked = read_mask(mask, actions)
    assert checked.tolist() == read_mask(checked, actions).tolist() == [0, 1, 0, 0]


def test_the_masks_of_entries_in_the_wrong_order():
    with pytest.raises(InputError, match=r"lengths \(3, 2\), and must have \(2, 3\)"):
        read_mask(([1, 1, 1], [1, 1]), Actions.of(spaces.MultiDiscrete([2, 3])))


def test_random_legal_actions_are_uniform():
    chosen = random_legal(
        np.tile([False, True, False, True, True], (9000, 1)), np.random.default_rng(0)
    )
    assert np.bincount(chosen) / 9000 == pytest.approx([0, 1 / 3, 0, 1 / 3, 1 / 3], abs=0.02)


def test_the_exact_solution_has_the_envs_masks():
    with EnvSpec(id="Taxi-v3", action_mask=True).make() as env:
        table = TabularMDP.of(env)
        states = table.reachable()
        assert len(states) == 400
        assert (table.mask[states] == [env.unwrapped.action_mask(s) for s in states]).all()
    assert not table.probability[~table.mask].any()
    # Illegal actions have a Q of 0, above that of every legal one far from the goal.
    unmasked = TabularMDP.of(EnvSpec(id="Taxi-v3").make())
    assert table.start_value(0.5) == pytest.approx(unmasked.start_value(0.5))
