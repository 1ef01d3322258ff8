from gymnasium.spaces import Box, Dict, Discrete, Tuple

from rayirl.envs.encoding import Encoding
from rayirl.envs.feature_names import feature_names


def names(space, *logged):
    return feature_names(Encoding.of(space), logged)


def test_dict_keys_name_the_entries_with_categories_last():
    arm = Dict(joints=Box(0, 1, (2,)))
    space = Dict({"gear": Discrete(3), "speed": Box(0, 1, (1,)), "arm": arm})
    expected = ["arm.joints[0]", "arm.joints[1]", "speed", "gear"]
    assert names(space) == names(space, "a", "b", "c", "d") == expected


def test_a_logs_columns_name_the_entries_if_there_is_one_for_each():
    assert names(Box(0, 1, (2,)), "temp", "flow") == ["temp", "flow"]
    assert names(Box(0, 1, (2,)), "sensors") == ["observation[0]", "observation[1]"]
    mixed = Tuple([Discrete(3), Box(0, 1, (2,))])
    assert names(mixed, "gear", "x", "y") == ["x", "y", "gear"]
    assert names(Discrete(3)) == ["observation"]
