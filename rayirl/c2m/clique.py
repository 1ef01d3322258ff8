"""The published Critic2Metric: a graph auto-encoder, a WGAN critic and a cross-entropy search.

Equations and algorithms are numbered as in the thesis of S. Alami Chehboune (2024), chapter 6.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot, pad

from rayirl.c2m.agreement import renumber
from rayirl.c2m.points import MAX_COMPONENTS
from rayirl.io.storage import Arrays
from rayirl.nn.weights import restored

HIDDEN, CODE, PENALTY = 32, 16, 10
"""The encoder's hidden and output widths, and the coefficient of the gradient penalty."""
POPULATION, ELITE, ITERATIONS, TRAINING_ITERATIONS, SEARCH_HIDDEN = 48, 8, 30, 8, 16
"""The search's sizes, its iterations in use and in training, and its MLP's width."""

Example = tuple[np.ndarray, np.ndarray, int]
"""A training example: points, their true labels, and the maximum number of clusters."""


class CliqueCritic(nn.Module):
    """A critic on a graph auto-encoder's embedding of a graph in which each cluster is a clique.

    The normalised adjacency of such a graph replaces each point by its cluster's mean mu_c. So the
    embedding is z'z / n = sum_c (n_c / n) h_c h_c', with h_c = ReLU(mu_c W0) W1 (eq. 6.5, 6.6).
    """

    def __init__(self) -> None:
        super().__init__()
        first = nn.Linear(MAX_COMPONENTS, HIDDEN, bias=False)
        self.encoder = nn.Sequential(first, nn.ReLU(), nn.Linear(HIDDEN, CODE, bias=False))
        widths = pairwise([CODE * (CODE + 1) // 2, 256, 256, 512, 512])
        hidden = [layer for pair in widths for layer in (nn.Linear(*pair), nn.LeakyReLU(0.2))]
        self.critic = nn.Sequential(*hidden, nn.Linear(512, 1), nn.Flatten(0))

    @classmethod
    def restored(cls, weights: Arrays) -> "CliqueCritic":
        return restored(cls, weights)

    def codes(self, points: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return each cluster's code h [P, k, CODE] and n_c / n [P, k], for labellings [P, n]."""
        members = one_hot(labels).float()
        sizes = members.sum(1)
        means = members.mT @ points / sizes.clamp(min=1)[..., None]
        return self.encoder(pad(means, (0, MAX_COMPONENTS - points.shape[1]))), sizes / len(points)

    @torch.no_grad()
    def embed(self, points: Tensor, labels: Tensor) -> Tensor:
        """Return the upper triangle of z'z / n for labellings [P, n]: [P, CODE (CODE + 1) / 2]."""
        codes, fractions = self.codes(points, labels)
        rows, columns = torch.triu_indices(CODE, CODE)
        return (codes.mT @ (codes * fractions[..., None]))[:, rows, columns]

    @torch.no_grad()
    def score(self, points: np.ndarray, labellings: Sequence[np.ndarray]) -> np.ndarray:
        """Return the critic's value of each labelling of the points."""
        tensor = torch.tensor(points).float()
        embedded = [self.embed(tensor, torch.tensor(labels)[None]) for labels in labellings]
        return self.critic(torch.cat(embedded)).numpy()

    def search(self, points: np.ndarray, counts: Sequence[int]) -> np.ndarray:
        """Return the best labelling that the search finds, with at most max(counts) clusters."""
        rng = np.random.default_rng(0)
        elite = self._elite(torch.tensor(points).float(), max(counts), ITERATIONS, rng)
        return renumber(elite[0].numpy())

    @staticmethod
    def example(
        points: np.ndarray, truth: np.ndarray, counts: Sequence[int], rng: Generator
    ) -> Example:
        return points.astype(np.float32), truth, max(counts)

    def loss(self, examples: Sequence[Example], rng: Generator) -> Tensor:
        """Return the loss on one random example (algorithm 7).

        It is the WGAN loss (eq. 6.9), a gradient penalty, and the encoder's reconstruction loss.
        """
        table, labels, max_clusters = examples[rng.choice(len(examples))]
        points, truth = torch.tensor(table), torch.tensor(labels)[None]
        real = self.embed(points, truth)
        fake = self.embed(points, self._elite(points, max_clusters, TRAINING_ITERATIONS, rng))
        mixed = real.lerp(fake, torch.tensor(rng.random((ELITE, 1), np.float32))).requires_grad_()
        (gradients,) = torch.autograd.grad(self.critic(mixed).sum(), mixed, create_graph=True)
        penalty = PENALTY * (gradients.norm(dim=1) - 1).clamp(min=0).square().mean()
        (codes,), (fractions,) = self.codes(points, truth)
        logits, adjacency = codes @ codes.T, torch.eye(len(codes))
        weights = fractions[:, None] * fractions
        encoder_loss = binary_cross_entropy_with_logits(logits, adjacency, weights, reduction="sum")
        return self.critic(fake).mean() - self.critic(real).mean() + penalty + encoder_loss

    @torch.no_grad()
    def _elite(self, points: Tensor, count: int, iterations: int, rng: Generator) -> Tensor:
        """Run the cross-entropy method (algorithm 6), and return the final elite's labellings.

        It searches the weights of an MLP that labels each point. The result is [ELITE, n], best
        first.
        """
        inputs = pad(points, (0, 1), value=1)
        sizes = [inputs.shape[1] * SEARCH_HIDDEN, SEARCH_HIDDEN * count]
        mean, std = torch.zeros(sum(sizes)), torch.ones(sum(sizes))
        for _ in range(iterations):
            noise = torch.tensor(rng.standard_normal((POPULATION, sum(sizes)), np.float32))
            first, second = (weights := mean + std * noise).split(sizes, 1)
            hidden = (inputs @ first.view(POPULATION, -1, SEARCH_HIDDEN)).relu()
            labels = (hidden @ second.view(POPULATION, SEARCH_HIDDEN, count)).argmax(-1)
            best = self.critic(self.embed(points, labels)).topk(ELITE).indices
            mean, std = weights[best].mean(0), weights[best].std(0) + 0.01
        return labels[best]
