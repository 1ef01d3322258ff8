"""Training on an accelerator, as far as a stand-in device can show it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.xdist_group("stand-in")
SCRIPT = Path(__file__).parents[2] / "support" / "device_rounds.py"
PER_BATCH, PER_PASS = {"prioritised images": 2}, {"large network": 8}
"""A round has 2 batches, whose losses a buffer on the host needs, and 8 passes over the envs."""


@pytest.fixture(scope="module")
def results():
    return json.loads(subprocess.check_output([sys.executable, SCRIPT]))


@pytest.fixture
def rounds(results):
    assert not {name: each["error"] for name, each in results.items() if "error" in each}
    return {name: each for name, each in results.items() if name != "controls"}


def test_the_stand_in_refuses_misuse_and_counts_transfers(results):
    assert results["controls"] == {"refused": 3, "to_host": 4}


def test_a_round_has_one_transfer_to_the_host(rounds):
    assert {each["updates"] for each in rounds.values()} == {4}
    for name, each in rounds.items():
        assert len(each["to_host"]) == 1 + (PER_BATCH | PER_PASS).get(name, 0), name


def test_only_new_transitions_are_uploaded(rounds):
    for name, each in rounds.items():
        if each["ring"] != "cpu":
            assert sum(size for _, size in each["uploaded"]) <= 64 * 14, name


def test_images_are_uploaded_as_bytes_to_learn_and_to_act(rounds):
    pixels = 3 * 8 * 8
    batch, one_pass = 2 * 64 * 2 * pixels, 8 * pixels
    uploaded = rounds["large network"]["uploaded"]
    assert [dtype for dtype, size in uploaded if size == batch] == ["torch.uint8"] * 2
    assert [dtype for dtype, size in uploaded if size == one_pass] == ["torch.uint8"] * 8


def test_what_a_gpu_adds_in_any_order_is_added_as_integers(rounds):
    sums = [
        x for x in rounds["replay options"]["operations"] if x.startswith(("scatter_add_", "cum"))
    ]
    assert sums == ["cumsum torch.int64", "scatter_add_ torch.int64"]


def test_a_buffer_that_would_fill_the_device_stays_on_the_host_with_a_note(rounds):
    for name, home, is_noted in ("large buffer", "cpu", True), ("flow_dqn", "standin", False):
        assert rounds[name]["ring"] == home
        assert ("lower params.buffer_size" in str(rounds[name]["notes"])) == is_noted
