"""Copies the image sets with DINOv2's features in place of pixels. It needs `transformers`.

python benchmarks/c2m_features.py IMAGES FEATURES
C2M_IMAGES=FEATURES python benchmarks/c2m.py images
"""

import sys
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel

SIDE, MEAN, DEVIATION = 56, 0.45, 0.226

if __name__ == "__main__":
    source, target = map(Path, sys.argv[1:])
    target.mkdir(exist_ok=True)
    network = AutoModel.from_pretrained("facebook/dinov2-small").requires_grad_(False)
    for name in ("fashion900.npz", "omniglot28.npz"):
        arrays = dict(np.load(source / name))
        images = torch.tensor(arrays["X"] / arrays["X"].max()).float().view(-1, 1, 28, 28)
        images = torch.nn.functional.interpolate((images - MEAN) / DEVIATION, SIDE, mode="bicubic")
        features = [network(some.expand(-1, 3, -1, -1)).pooler_output for some in images.split(100)]
        np.savez(target / name, **arrays | {"X": torch.cat(features).numpy()})
