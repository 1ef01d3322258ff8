"""Distributional value iteration in a tabular MDP, for a policy that ranks actions by CVaR."""

import torch
from torch import Tensor

from rayirl.envs.tabular import TabularMDP
from rayirl.returns.atoms import Atoms

BINS, MAX_BACKUPS, TOLERANCE = 64, 300, 1e-3
MAX_OUTCOMES = 10_000
"""The largest table, in entries [S, A, O], for which planning is quick."""


def can_plan(table: TabularMDP) -> bool:
    return table.probability.size <= MAX_OUTCOMES


class CVaRPlanner:
    """Iterates Z(s, a) = r + gamma Z(s', a*), where a* has the highest CVaR at s'.

    Atoms in the same one of a distribution's `BINS` merge at their centre of mass, so its mean is
    exact, and so is a distribution with few atoms.
    """

    def __init__(self, table: TabularMDP, gamma: float) -> None:
        self.probability = torch.tensor(table.probability, dtype=torch.float32)
        self.discount = gamma * ~torch.tensor(table.terminated)
        self.next_state, self.legal = torch.tensor(table.next_state), torch.tensor(table.legal)
        self.values = torch.zeros(len(table.start), BINS)
        self.masses = torch.full_like(self.values, 1 / BINS)
        """With `values`, the atoms [S, BINS] of each state's return."""

    def solve(self, reward: Tensor, level: float) -> Atoms:
        """Back up until the CVaRs settle, starting from the last solution. Returns Z [S, A]."""
        previous = torch.tensor(torch.inf)
        for _ in range(MAX_BACKUPS):
            cvar = (z := self.back_up(reward, level)).cvar(level)
            if (cvar - previous).abs().max() <= TOLERANCE * reward.abs().max():
                break
            previous = cvar
        return z

    def back_up(self, reward: Tensor, level: float) -> Atoms:
        """Apply one Bellman backup with the rewards [S, A, O], and return Z [S, A]."""
        values = reward[..., None] + self.discount[..., None] * self.values[self.next_state]
        masses = self.probability[..., None] * self.masses[self.next_state]
        z = _merged(values.flatten(2), masses.flatten(2))
        best = z.cvar(level).masked_fill(~self.legal, -torch.inf).argmax(1)
        states = torch.arange(len(best))
        self.values, self.masses = z.values[states, best].detach(), z.masses[states, best]
        return z


def _merged(values: Tensor, masses: Tensor) -> Atoms:
    """Reduce atoms [S, A, N] to `BINS` sorted ones, over the range of those that have mass."""
    mean = (values * masses).sum(-1, keepdim=True)
    low, high = torch.where(masses > 1e-6, values, mean).detach().aminmax(dim=-1, keepdim=True)
    step = (high - low).clamp_min(1e-12) / (BINS - 1)
    bins = ((values.detach() - low) / step).round().clamp(0, BINS - 1).long()
    centres = low + step * torch.arange(BINS)
    total = torch.zeros_like(centres).scatter_add_(-1, bins, masses)
    moment = torch.zeros_like(centres).scatter_add_(-1, bins, masses * values)
    return Atoms(torch.where(total > 1e-12, moment / total.clamp_min(1e-12), centres), total)
