"""The thesis's method: a graph auto-encoder, a WGAN critic, and a cross-entropy search."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot, pad

from rayirl.c2m.points import COMPONENTS, numbered

HIDDEN, CODE, PENALTY = 32, 16, 10
POPULATION, ELITE, ROUNDS, TRAINING_ROUNDS, SEARCH_HIDDEN = 48, 8, 30, 8, 16

Lesson = tuple[np.ndarray, np.ndarray, int]
"""Points, their true labels, and the most clusters that a search may form."""


class Clique(nn.Module):
    """With each cluster a clique, the normalised adjacency replaces a point by its cluster's mean.

    So z'z / n = sum_c (n_c / n) h_c h_c', with h_c = ReLU(mu_c W0) W1 (eq. 6.5 and 6.6).
    """

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(
            nn.Linear(COMPONENTS, HIDDEN, bias=False),
            nn.ReLU(),
            nn.Linear(HIDDEN, CODE, bias=False),
        )
        widths = pairwise([CODE * (CODE + 1) // 2, 256, 256, 512, 512])
        hidden = [layer for pair in widths for layer in (nn.Linear(*pair), nn.LeakyReLU(0.2))]
        self.critic = nn.Sequential(*hidden, nn.Linear(512, 1), nn.Flatten(0))

    def codes(self, points: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Of P labellings [P, n]: each cluster's h [P, k, CODE] and its share [P, k]."""
        members = one_hot(labels).float()
        sizes = members.sum(1)
        means = members.mT @ points / sizes.clamp(min=1)[..., None]
        return self.encoder(pad(means, (0, COMPONENTS - points.shape[1]))), sizes / len(points)

    @torch.no_grad()
    def embed(self, points: Tensor, labels: Tensor) -> Tensor:
        """[P, CODE (CODE + 1) / 2]"""
        codes, shares = self.codes(points, labels)
        rows, columns = torch.triu_indices(CODE, CODE)
        return (codes.mT @ (codes * shares[..., None]))[:, rows, columns]

    @torch.no_grad()
    def score(self, points: np.ndarray, labellings: Sequence[np.ndarray]) -> np.ndarray:
        tensor = torch.tensor(points).float()
        embedded = [self.embed(tensor, torch.tensor(labels)[None]) for labels in labellings]
        return self.critic(torch.cat(embedded)).numpy()

    def search(self, points: np.ndarray, counts: Sequence[int]) -> np.ndarray:
        """Its network has max(counts) outputs, and may leave some unused."""
        rng = np.random.default_rng(0)
        return numbered(
            self._elite(torch.tensor(points).float(), max(counts), ROUNDS, rng)[0].numpy()
        )

    @staticmethod
    def lesson(
        points: np.ndarray, truth: np.ndarray, counts: Sequence[int], rng: Generator
    ) -> Lesson:
        return points.astype(np.float32), truth, max(counts)

    def loss(self, lessons: Sequence[Lesson], rng: Generator) -> Tensor:
        """Algorithm 7: the critic's loss (eq. 6.9) with a gradient penalty, and the encoder's."""
        table, labels, most = lessons[rng.choice(len(lessons))]
        points, truth = torch.tensor(table), torch.tensor(labels)[None]
        real = self.embed(points, truth)
        fake = self.embed(points, self._elite(points, most, TRAINING_ROUNDS, rng))
        between = real.lerp(fake, torch.tensor(rng.random((ELITE, 1), np.float32))).requires_grad_()
        (slopes,) = torch.autograd.grad(self.critic(between).sum(), between, create_graph=True)
        penalty = PENALTY * (slopes.norm(dim=1) - 1).clamp(min=0).square().mean()
        (codes,), (shares,) = self.codes(points, truth)
        rebuilt = binary_cross_entropy_with_logits(
            codes @ codes.T, torch.eye(len(codes)), shares[:, None] * shares, reduction="sum"
        )
        return self.critic(fake).mean() - self.critic(real).mean() + penalty + rebuilt

    @torch.no_grad()
    def _elite(self, points: Tensor, count: int, rounds: int, rng: Generator) -> Tensor:
        """Algorithm 6, over the weights of a network that labels points: the last [ELITE, n]."""
        inputs = pad(points, (0, 1), value=1)
        sizes = [inputs.shape[1] * SEARCH_HIDDEN, SEARCH_HIDDEN * count]
        mean, deviation = torch.zeros(sum(sizes)), torch.ones(sum(sizes))
        for _ in range(rounds):
            noise = torch.tensor(rng.standard_normal((POPULATION, sum(sizes)), np.float32))
            first, second = (weights := mean + deviation * noise).split(sizes, 1)
            hidden = (inputs @ first.view(POPULATION, -1, SEARCH_HIDDEN)).relu()
            labels = (hidden @ second.view(POPULATION, SEARCH_HIDDEN, count)).argmax(-1)
            best = self.critic(self.embed(points, labels)).topk(ELITE).indices
            mean, deviation = weights[best].mean(0), weights[best].std(0) + 0.01
        return labels[best]
