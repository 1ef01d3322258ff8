"""Images in nested observations, and the user's own network."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from loops import learner_of, q_loop, train

import rayirl
from rayirl.agents.buffer import RingBuffer
from rayirl.agents.params import DQNParams
from rayirl.agents.q_network import QNetwork
from rayirl.core.catalogue import HEADS
from rayirl.envs.encoding import Encoding
from rayirl.errors import InputError
from rayirl.nn.convolutions import channels_first
from rayirl.service.sweep import check

CAMERA = spaces.Box(0, 255, (8, 9, 3), np.uint8)
MIXED = spaces.Dict(
    a=spaces.Box(-9, 9, (2,)),
    b=CAMERA,
    c=spaces.Discrete(3),
    d=spaces.Box(0, 255, (2, 3, 8, 9), np.uint8),
    e=spaces.Box(-9, 9, ()),
)
OWN = {"encoder": "users_envs:Encoder", "encoder_config": {"width": 8}}


def planned(env, **params):
    experiment = {"env": env, "algorithm": "dqn", "params": params, "stop": {"env_steps": 1000}}
    return check(experiment).trials[0].params


def samples(space, count=5):
    space.seed(0)
    observations = [space.sample() for _ in range(count)]
    return observations, torch.tensor(Encoding.of(space).encode(observations))


def test_stacked_colour_frames_become_channels():
    space = spaces.Box(0, 255, (4, 8, 9, 3), np.uint8)
    (obs, *_), rows = samples(space)
    expected = np.concatenate([frame.transpose(2, 0, 1) for frame in obs])
    assert (channels_first(rows, Encoding.of(space).image)[0].numpy() == expected).all()


@pytest.mark.parametrize("space", [MIXED, spaces.Box(0, 255, (4, 8, 9, 3), np.uint8)])
def test_only_a_network_with_convolutions_set_has_them_for_such_images(space):
    def channels(convolutions):
        network = QNetwork(Encoding.of(space), 2, DQNParams(convolutions=convolutions))
        assert network.values(samples(space)[1].numpy()).shape == (5, 2)
        return [each.in_channels for each in network.modules() if isinstance(each, torch.nn.Conv2d)]

    assert channels(True) == ([3, 6] if space is MIXED else [12])
    assert channels(None) == channels(False) == []  # Stored models without the param have none.


def test_the_buffer_keeps_nested_images_as_bytes_and_gives_back_the_same_rows():
    encoding, (_, rows) = Encoding.of(MIXED), samples(MIXED, 6)
    buffer, copy = (RingBuffer(4, rows.device, list(encoding.images.values())) for _ in range(2))
    buffer.add({"obs": rows[:-1], "next_obs": rows[1:]})
    copy.restore(buffer.state())
    got = copy.get(copy.newest_index(4))
    assert torch.equal(got["obs"], rows[1:-1]) and torch.equal(got["next_obs"], rows[2:])
    assert buffer.columns["obs"].shape[1] == 4


def test_what_an_encoder_is_given():
    (obs, *_), rows = samples(MIXED)
    network = QNetwork(Encoding.of(MIXED), 2, DQNParams(encoder="users_envs:Spy"))
    network.normalizer.update(rows)
    network.values(rows.numpy())
    seen = {key: value[0].numpy() for key, value in network.encoder.user_module.seen.items()}
    assert seen["a"] == pytest.approx(obs["a"]) and seen["e"] == pytest.approx(obs["e"][None])
    assert seen["b"] == pytest.approx(obs["b"].transpose(2, 0, 1) / 255)
    assert seen["c"].tolist() == np.eye(3)[obs["c"]].tolist()
    assert seen["d"] == pytest.approx(obs["d"].reshape(6, 8, 9) / 255)


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("users_envs:Unflattened", {}, r"shape \[3, 4, 1\].*must be one float32 tensor"),
        ("users_envs:Squeezed", {}, r"shape \[4\] for a batch of 1"),
        ("users_envs:Forgetful", {}, "random values that are not in its state_dict"),
        ("users_envs:Rescaled", {}, "gave NaN or infinity"),
        ("torch.nn:Linear", {"out_features": 2}, "Its in_features was Box.*encoder_config"),
        ("users_envs:Vault", {}, "is not a subclass of torch.nn.Module"),
        ("users_envs:Encoder", {"depth": 2}, "unexpected keyword argument 'depth'"),
        ("torch.nn:Linear", {"in_features": 5, "out_features": 2}, r"cannot be multi.*\(4,\)"),
    ],
)
def test_a_bad_encoder_is_named(name, config, message):
    with pytest.raises(InputError, match=f"params.encoder: {name} .*{message}"):
        planned("CartPole-v1", encoder=name, encoder_config=config)


def test_an_encoder_has_the_envs_bounds_also_once_loaded(tmp_path):
    params = planned("MountainCar-v0", encoder="users_envs:Rescaled")
    q_loop("MountainCar-v0", algorithm="dqn", **params).model().save(tmp_path)
    encoder = rayirl.load(tmp_path, trust=True).network.encoder
    assert encoder(torch.tensor([[0.6, 0.0]]))[0].tolist() == pytest.approx([1, 0.5])


def test_stable_baselines3_sees_an_image_as_one():
    space = spaces.Dict(camera=spaces.Box(0, 255, (40, 40, 3), np.uint8), gear=spaces.Discrete(3))
    params = DQNParams(encoder="stable_baselines3.common.torch_layers:CombinedExtractor")
    assert QNetwork(Encoding.of(space), 2, params).encoder.features == 256 + 3


def test_a_part_that_was_built_in_evaluation_mode_keeps_its_statistics():
    encoder = train(q_loop("CartPole-v1", encoder="users_envs:Frozen"), 256).network.encoder
    assert encoder.user_module.backbone.num_batches_tracked == 0


@pytest.mark.parametrize("head", HEADS)
def test_an_encoder_trains_resumes_exactly_and_loads_only_with_trust(head, tmp_path):
    loop, resumed = (q_loop("CartPole-v1", algorithm=head, **OWN) for _ in range(2))
    before = loop.status.weights
    resumed.restore(loop.run(384).state())
    model, again = train(loop, 128), train(resumed, 128)
    changed = {name for name, x in loop.status.weights.items() if (x != before[name]).any()}
    layers = {name.split(".")[3] for name in changed if ".network." in name}
    assert layers == {"1", "2"} and not any("unused" in name for name in changed)
    target = learner_of(loop).updater
    target.sync_target()
    assert torch.equal(
        *(n.encoder.user_module.network[2].running_mean for n in (target.target, target.network))
    )

    model.save(tmp_path)
    with pytest.raises(InputError, match=r"users_envs:Encoder.*trust=True"):
        rayirl.load(tmp_path)
    means = [
        m.returns([0, 1, 0, 1]).mean for m in (model, again, rayirl.load(tmp_path, trust=True))
    ]
    assert torch.equal(means[0], means[1]) and torch.equal(means[0], means[2])


def test_a_class_that_has_changed_is_blamed_and_not_the_model(tmp_path, monkeypatch):
    q_loop("CartPole-v1", encoder="users_envs:Encoder").model().save(tmp_path)
    monkeypatch.setattr("users_envs.Encoder.__init__.__defaults__", (5,))
    with pytest.raises(InputError, match="the class no longer fits the model's weights"):
        rayirl.load(tmp_path, trust=True)
