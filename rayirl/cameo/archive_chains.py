"""`method: archive`: a Metropolis chain for each behaviour, with a bandit over kinds of move."""

import numpy as np

from rayirl.cameo.archive import Archive
from rayirl.cameo.chains import Sampler, Step
from rayirl.cameo.evaluator import Evaluation
from rayirl.cameo.metropolis import normal
from rayirl.io.storage import State

GAUSSIAN_MOVES = [(0.05, 1, 0), (0.15, 1, 0), (0.3, 1, 0), (0.6, 1, 0)]
SPARSE_MOVES = [(1.0, 0.03, 0), (2.0, 0.03, 0)]
LINE_MOVE = (0.05, 1, 0.3)
MOVES = np.array([*GAUSSIAN_MOVES, *SPARSE_MOVES, LINE_MOVE], np.float32)
"""Each move as: the standard deviation of its noise, the fraction of weights that get that noise,
and the standard deviation of a step along the line from the parent to a second policy."""
ARMS = 2 * len(MOVES)
"""The bandit's arms: each move from a succeeding parent, then each from a failing one."""
DECAY = 0.98
"""The factor on each arm's counts of discoveries and env steps, from one step to the next."""
EPSILON = 0.05
"""The fraction of proposals whose arm is chosen uniformly."""
RESTART_PROBABILITY = 0.25
"""The probability that a proposal is sampled from N(0, I), for as long as no policy succeeds."""


class ArchiveChains(Sampler):
    """Samples parents from the archive, preferring rarely visited cells, and mutates them.

    A proposal is accepted or rejected against the policy in the cell where it lands. Failing
    behaviours have chains too, since their mutations can reach new succeeding ones.
    """

    def step(self, state: State, archive: Archive, rng: np.random.Generator) -> Step:
        discoveries, costs = state.get("arms", np.zeros((2, ARMS)))
        arms = rng.choice(ARMS, self.count, p=_arm_probabilities(discoveries, costs))
        thetas = self._propose(archive, arms, rng)
        evaluation = self.evaluator.evaluate(thetas, 1, rng)
        return_sum = evaluation.scores.sum()
        if not self.task.deterministic:
            self._reevaluate_promising(thetas, evaluation, archive, rng)
        scores, cell_ids, env_steps = evaluation

        accepted, discovered = np.zeros((2, self.count), bool)
        slack = self.task.temperature * rng.exponential(size=self.count)
        for i, cell_id in enumerate(cell_ids.tolist()):
            current = archive.score_of(cell_id)
            if scores[i] > current - slack[i]:  # Metropolis: log u < (G' - G) / T
                accepted[i] = archive.put(cell_id, thetas[i], scores[i])
                discovered[i] = accepted[i] and current < self.task.success_return <= scores[i]
        archive.visit(cell_ids)
        added = [np.bincount(arms, amounts, ARMS) for amounts in (discovered, env_steps)]
        state["arms"] = DECAY * np.array([discoveries, costs]) + added
        return Step(accepted, thetas, scores, cell_ids, return_sum)

    def _propose(self, archive: Archive, arms: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return new weights [C, D], each made by its arm's move from a parent in the archive."""
        noise = normal((self.count, self.task.architecture.size), rng)
        if not len(archive):
            return self.first_proposals(noise, rng)
        from_failing, moves = np.divmod(arms, len(MOVES))
        succeeding, failing, partners = (
            rng.choice(len(archive), self.count, p=_parent_probabilities(archive, succeeds))
            for succeeds in (True, False, True)
        )
        parents = archive.thetas[np.where(from_failing, failing, succeeding)]
        noise_std, fraction, line_std = MOVES[moves].T[..., None]
        noise *= rng.random(noise.shape, np.float32) < np.maximum(fraction, 2 / noise.shape[1])
        along_line = line_std * normal((self.count, 1), rng) * (archive.thetas[partners] - parents)
        thetas = parents + noise_std * noise + along_line
        restart = rng.random(self.count) < (0 if archive.succeeding.any() else RESTART_PROBABILITY)
        return np.where(restart[:, None], normal(noise.shape, rng), thetas)

    def _reevaluate_promising(
        self, thetas: np.ndarray, first: Evaluation, archive: Archive, rng: np.random.Generator
    ) -> None:
        """Update a one-episode evaluation in place, with more episodes for promising proposals.

        A proposal is promising if it succeeded and beat the score in its cell. Its first episode
        selected it, so that episode would bias its score and is left out. Other successes get a
        score of NaN, since one episode is too little evidence to replace a cell's policy.
        """
        succeeds = first.scores >= self.task.success_return
        promising = succeeds & (first.scores > archive.scores_of(first.cell_ids))
        self.evaluator.use_reference_cells(thetas, first, promising)
        promising &= first.scores > archive.scores_of(first.cell_ids)
        if self.task.episodes > 1 and promising.any():
            full = self.evaluator.evaluate(thetas[promising], self.task.episodes, rng)
            first.scores[promising] = full.scores
            first.env_steps[promising] += full.env_steps
        first.scores[succeeds & ~promising] = np.nan


def _arm_probabilities(discoveries: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Return each arm's probability, by the square of its recent discoveries per env step."""
    rates = ((discoveries + 1) / (costs + (costs.sum() + 1) / (discoveries.sum() + 1))) ** 2
    return EPSILON / ARMS + (1 - EPSILON) * rates / rates.sum()


def _parent_probabilities(archive: Archive, succeeding: bool) -> np.ndarray:
    """Return each row's probability of being a parent, among the succeeding or the failing rows.

    If there is no row of that kind, all rows count. A row's weight is
    1 / (1 + visits)^2 / (1 + the number of failing rows with a higher score).
    """
    wanted = archive.succeeding == succeeding
    scores = archive.scores[: len(archive)]
    better = np.searchsorted(np.sort(-scores[~archive.succeeding]), -scores)
    weights = (wanted | ~wanted.any()) / (1.0 + archive.visits[: len(archive)]) ** 2 / (1 + better)
    return weights / weights.sum()
