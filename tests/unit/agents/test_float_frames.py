"""Images whose values do not fit in bytes."""

import torch

from rayirl.agents.frames import FrameStore


def test_frames_that_are_not_bytes_are_kept_exactly():
    obs = torch.tensor([[0, 255, 7, 8], [0.5, 1, -1, 300]])
    frames, restored = FrameStore(2), FrameStore(2)
    frames.put([0, 1], obs, obs.flip(0))
    restored.restore(frames.state())
    for each in (frames, restored):
        assert each.get(torch.tensor([0, 1]))["obs"].tolist() == obs.tolist()
    frames.put([1], obs[:1], obs[:1])
    assert frames.get(torch.tensor([1]))["obs"].dtype == torch.uint8
