"""`method: archive`: a Metropolis chain per behaviour, moved where discoveries come cheapest."""

import numpy as np

from rayirl.cameo import metropolis
from rayirl.cameo.archive import Archive
from rayirl.cameo.chains import Step
from rayirl.cameo.judge import Judge, Scored
from rayirl.io.storage import State

# Each move as: the noise's size, the share of weights that get it, the pull along a line to a mate.
MOVES = np.array(
    [
        (0.05, 1, 0),
        (0.15, 1, 0),
        (0.3, 1, 0),
        (0.6, 1, 0),
        (1.0, 0.03, 0),
        (2.0, 0.03, 0),
        (0.05, 1, 0.3),
    ],
    np.float32,
)
MEMORY = 0.98  # Of each arm's finds and costs, from one step to the next.
EVEN_SHARE = 0.05  # Of the proposals, which try every arm alike.
ARMS = 2 * len(MOVES)  # Each move from a succeeding parent, then each from a failing one.


class ArchiveChains:
    """Each step draws parents from the archive, the least visited first, and moves them.

    A proposal is accepted or rejected against the state of the behaviour that it lands on. Failing
    behaviours have chains too, since they are the stepping stones to new succeeding ones.
    """

    def __init__(self, judge: Judge, count: int) -> None:
        self.judge, self.task, self.count = judge, judge.task, count

    def step(self, state: State, archive: Archive, rng: np.random.Generator) -> Step:
        finds, costs = state.get("arms", np.zeros((2, ARMS)))
        arms = rng.choice(ARMS, self.count, p=_chances(finds, costs))
        thetas = self._propose(archive, arms, rng)
        first = self.judge.score(thetas, 1, rng)
        return_sum = first.scores.sum()
        scores, keys, spent = self._race(thetas, first, archive, rng)

        success = self.task.success_return
        accepted, found = np.zeros((2, self.count), bool)
        slack = self.task.temperature * rng.exponential(size=self.count)
        for index, key in enumerate(keys.tolist()):
            held = archive.score_of(key)
            if scores[index] > held - slack[index]:  # Metropolis: log u < (G' - G) / T
                accepted[index] = archive.put(key, thetas[index], scores[index])
                found[index] = accepted[index] and held < success <= scores[index]
        archive.visit(keys)
        fresh = [np.bincount(arms, amounts, ARMS) for amounts in (found, spent)]
        state["arms"] = MEMORY * np.array([finds, costs]) + fresh
        return Step(accepted, thetas, scores, keys, return_sum)

    def _propose(self, archive: Archive, arms: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        noise = metropolis.normal((self.count, self.task.architecture.size), rng)
        if not len(archive):
            return noise
        from_failing, moves = np.divmod(arms, len(MOVES))
        rows = [
            rng.choice(len(archive), self.count, p=_parent_chances(archive, kind))
            for kind in (True, False, True)
        ]
        parents, mates = (
            archive.thetas[np.where(from_failing, rows[1], rows[0])],
            archive.thetas[rows[2]],
        )
        size, share, pull = MOVES[moves].T[..., None]
        noise *= rng.random(noise.shape, np.float32) < np.maximum(share, 2 / noise.shape[1])
        thetas = (
            parents
            + size * noise
            + pull * metropolis.normal((self.count, 1), rng) * (mates - parents)
        )
        # Until something succeeds, some proposals start afresh.
        afresh = rng.random(self.count) < 0.25 * (archive.failing == len(archive))
        return np.where(afresh[:, None], metropolis.normal(noise.shape, rng), thetas)

    def _race(
        self, thetas: np.ndarray, first: Scored, archive: Archive, rng: np.random.Generator
    ) -> Scored:
        """After one episode each, only a success that might add something earns the full count.

        The first episode chose it, so it has no part in the score.
        """
        if self.task.deterministic:
            return first
        succeeds = first.scores >= self.task.success_return
        promising = succeeds & (first.scores > archive.scores_of(first.keys))
        self.judge.identify(thetas, first, promising)
        promising &= first.scores > archive.scores_of(first.keys)
        if self.task.episodes > 1 and promising.any():
            full = self.judge.score(thetas[promising], self.task.episodes, rng)
            first.scores[promising] = full.scores
            first.costs[promising] += full.costs
        # A success on one episode is no evidence against a chain's state.
        first.scores[succeeds & ~promising] = np.nan
        return first


def _chances(finds: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Favour the arms that have lately found the most per env step."""
    rates = ((finds + 1) / (costs + (costs.sum() + 1) / (finds.sum() + 1))) ** 2
    return EVEN_SHARE / ARMS + (1 - EVEN_SHARE) * rates / rates.sum()


def _parent_chances(archive: Archive, succeeding: bool) -> np.ndarray:
    """Among the succeeding behaviours or the failing ones, where there are any of that kind.

    The least visited come first, and a failing one counts for less the more others score above it.
    """
    scores, wanted = archive.scores[: len(archive)], archive.succeeding == succeeding
    better = np.searchsorted(np.sort(-scores[~archive.succeeding]), -scores)
    weights = (wanted | ~wanted.any()) / (1.0 + archive.visits[: len(archive)]) ** 2 / (1 + better)
    return weights / weights.sum()
