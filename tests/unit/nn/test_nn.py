"""Layers, the optimiser, and stored weights."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

from rayirl.envs.encoding import Encoding
from rayirl.nn.adam import Adam
from rayirl.nn.layers import ObservationNormalizer
from rayirl.nn.weights import with_current_names


def test_normalised_observations_do_not_depend_on_their_units():
    obs = torch.randn(100, 4) * torch.tensor([1e-8, 1, 1e6, 0]) + torch.tensor([0, 50, 0, 0.1])
    normalizer = ObservationNormalizer(Encoding.of(spaces.Box(-9, 9, (4,))))
    for part in obs.split(30):
        normalizer.update(part)
    assert normalizer(obs).mean(0).tolist() == pytest.approx([0] * 4, abs=1e-4)
    assert normalizer(obs).std(0, correction=0).tolist() == pytest.approx([1, 1, 1, 0], abs=1e-4)


def test_adam_against_torchs_whatever_the_gradients_layout():
    ours, theirs = torch.ones(3, 2), torch.ones(3, 2, requires_grad=True)
    adam, reference = Adam([ours]), torch.optim.Adam([theirs], lr=0.1)
    for theirs.grad in torch.randn(5, 3, 2, generator=torch.Generator().manual_seed(0)):
        adam.step([theirs.grad.T.contiguous().T], lr=0.1)
        reference.step()
    assert torch.allclose(ours, theirs)


def test_names_of_format_1_are_mapped_once():
    names = {
        "network.unit": "network.return_scale",
        "boldness": "exploration_coef",
        "reward.inputs.gain": "reward.normalizer.gain",
        "head.embedding.0.bias": "family.embedding.0.bias",
        "head.linear.bias": "head.linear.bias",
        "doubt.priors.1.0.1.weight": "ensemble.priors.1.1.weight",
        "doubt.trained.0.1.weight": "ensemble.trained.0.2.weight",
        "network.0.1.bias": "mlp.1.bias",
        "network.1.bias": "mlp.2.bias",
    }
    current = {name: name for name in names.values()}
    assert with_current_names(names) == current == with_current_names(current)


def test_what_counts_as_an_image():
    shapes = [(4, 84, 84), (10, 10, 4), (84, 84), (3, 3, 3)]
    for shape, frames in zip(shapes, [4, 1, 1, None], strict=True):
        image = Encoding.of(gymnasium.spaces.Box(0, 255, shape, np.uint8)).image
        assert (image and image.frames) == frames
    assert Encoding.of(gymnasium.spaces.Box(0, 1, (20, 20))).image is None
