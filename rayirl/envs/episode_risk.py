"""The exact CVaR of an episode's return in a tabular MDP: a policy's, and the best that there is.

Policies here may depend on the remaining budget (Bäuerle and Ott, 2011): the initial one, less the
discounted return so far, over the discount so far.
"""

import numpy as np

from rayirl.envs.tabular import ExactReturn, TabularMDP

BUDGETS, TOLERANCE = 2_002, 1e-4
MAX_BACKED_UP = 120_000
"""The most outcomes, times the backups until returns settle, that take only some seconds."""


def is_small(table: TabularMDP, gamma: float) -> bool:
    discounts, remaining = gamma * table.probability * ~table.terminated, np.ones(len(table.start))
    for _ in range(MAX_BACKED_UP // np.count_nonzero(table.probability)):
        remaining = (discounts * remaining[table.next_state]).sum(-1).max(1)
        if remaining.max() < 1e-3:
            return True
    return False


def budget_grid(table: TabularMDP, gamma: float) -> np.ndarray:
    """Return evenly spaced budgets from the lowest return of any state to the highest.

    The spacing is a round number, so that sums of round rewards lie on the grid.
    """
    ends, continues = [], gamma * ~table.terminated
    for sign in (-1, 1):
        best = np.zeros(len(table.start))
        for _ in range(1_000):
            outcomes = sign * table.reward + continues * best[table.next_state]
            best = outcomes.max((1, 2), where=table.probability > 0, initial=0)
        ends.append(sign * best.max())
    least = (ends[1] - ends[0] or 1) / (BUDGETS - 2)
    steps = np.array([1, 2, 5, 10]) * 10 ** np.floor(np.log10(least))
    step = steps[steps >= least][0]
    return (np.floor(ends[0] / step) + np.arange(BUDGETS)) * step


def optimal_cvar(table: TabularMDP, gamma: float, level: float, budgets: np.ndarray) -> float:
    """Return max_b b - W(start, b) / level, where W is the least expected shortfall below b.

    It iterates W(s, b) = min_a E[gamma W(s', (b - r) / gamma)], with W linear between `budgets`.
    """
    (states, actions, _), outcomes = table.probability.shape, np.nonzero(table.probability)
    gap, step = budgets - table.reward[outcomes][:, None], budgets[1] - budgets[0]
    position = ((gap / max(gamma, 1e-9) - budgets[0]) / step).clip(0, BUDGETS - 1)
    below = position.astype(int).clip(max=BUDGETS - 2)
    # Above the highest return, the shortfall grows as the budget does.
    ends, beyond = table.terminated[outcomes][:, None], (gap - gamma * budgets[-1]).clip(0)
    probability, fraction = table.probability[outcomes][:, None], position - below
    fixed, weight = probability * np.where(ends, gap.clip(0), beyond), probability * gamma * ~ends
    index = table.next_state[outcomes][:, None] * BUDGETS + below
    pairs, firsts = np.unique(outcomes[0] * actions + outcomes[1], return_index=True)
    q, w = np.full((states * actions, BUDGETS), np.inf), np.zeros(states * BUDGETS)
    while True:
        after = w[index] + fraction * (w[index + 1] - w[index])
        q[pairs] = np.add.reduceat(fixed + weight * after, firsts)
        previous, w = w, np.nan_to_num(q.reshape(states, actions, -1).min(1), posinf=0).ravel()
        if np.abs(w - previous).max() <= TOLERANCE * level * np.ptp(budgets) * max(1 - gamma, 0.01):
            return float((budgets - table.start @ w.reshape(states, -1) / level).max())


def episode_return(
    table: TabularMDP, gamma: float, policy: np.ndarray, budgets: np.ndarray, initial: float
) -> ExactReturn:
    """Return the distribution of an episode's return under `policy` [S, BUDGETS].

    It follows the probability of each state and return so far. Returns that are nearer than the
    budgets' spacing merge at their centre of mass.
    """
    state = np.flatnonzero(table.start)
    earned, mass, discount = np.zeros(len(state)), table.start[state], 1.0
    step, ended = budgets[1] - budgets[0], []
    while mass.sum() * discount > TOLERANCE:
        nearest = np.rint(((initial - earned) / discount - budgets[0]) / step).clip(0, BUDGETS - 1)
        pair = state, policy[state, nearest.astype(int)]
        earned = earned[:, None] + discount * table.reward[pair]
        mass, ends = mass[:, None] * table.probability[pair], table.terminated[pair]
        ended.append(_merged(np.zeros_like(ends, int)[ends], earned[ends], mass[ends], step)[1:])
        state, earned, mass = _merged(
            table.next_state[pair][~ends], earned[~ends], mass[~ends], step
        )
        discount *= gamma
    values, masses = map(np.concatenate, zip(*ended, (earned, mass), strict=True))
    return ExactReturn(values[order := values.argsort()], masses[order])


def _merged(
    state: np.ndarray, earned: np.ndarray, mass: np.ndarray, step: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    state, earned, mass = (each[mass > 1e-14] for each in (state, earned, mass))
    keys = np.rint(earned / step).astype(int) * (state.max(initial=0) + 1) + state
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    total = np.bincount(group, mass)
    return state[first], np.bincount(group, mass * earned) / total, total
