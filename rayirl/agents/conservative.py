"""Penalties that keep an agent to the actions of its data, for offline RL.

Both act beside losses on scaled returns, so their weights do not depend on the reward's units.
"""

import numpy as np
from torch import Tensor

from rayirl.agents.network import Network
from rayirl.returns.kernels.atoms import softmax

CQL_WEIGHT, CQL_TEMPERATURE = 0.015, 0.02
MARGIN, MARGIN_WEIGHT = 0.2, 0.2
SCALAR_FACTOR = 0.1
"""A squared error has a smaller gradient than a quantile loss, so it takes a smaller penalty."""
CLONING_WEIGHT, MIN_CLONING_ERROR = 0.02, 1e-4


def cql_penalty(
    network: Network, action: Tensor, mask: Tensor, weight: float, outputs: Tensor
) -> Tensor:
    """Return T logsumexp(Q(s, .) / T) - Q(s, a), weighted, for each logged step: [B].

    This is CQL's penalty (Kumar et al., 2020), on the means of `outputs` [B, A, P]. A low
    temperature T lowers only the actions that rival the best, and leaves the others' values alone.
    An action outside `mask` [B, A] is also held a margin below the logged one, whatever the weight.
    """
    q = network.family.means(outputs)
    logged = q.gather(1, action[:, None])
    cql = CQL_TEMPERATURE * (q / CQL_TEMPERATURE).logsumexp(1) - logged[:, 0]
    margins = ((q + MARGIN - logged.detach()).relu() * ~mask).sum(1)
    penalty = weight * CQL_WEIGHT * cql + MARGIN_WEIGHT * margins
    return penalty if network.family.is_distributional else SCALAR_FACTOR * penalty


def cql_gradient(
    network: Network, action: np.ndarray, mask: np.ndarray, weight: float, q: np.ndarray
) -> np.ndarray:
    """Return the gradient [B, A] of each step's `cql_penalty` by its means `q`."""
    logged = np.arange(len(q)), action
    cql = softmax(q / CQL_TEMPERATURE)[0]
    cql[logged] -= 1
    is_within_margin = (q + MARGIN > q[logged][:, None]) & ~mask
    gradient = weight * CQL_WEIGHT * cql + np.float32(MARGIN_WEIGHT) * is_within_margin
    return gradient if network.family.is_distributional else SCALAR_FACTOR * gradient


def cloning_penalty(action: Tensor, logged: Tensor, varies: Tensor) -> Tensor:
    """Return the weighted log of the mean squared error between actions [B, columns] in [-1, 1].

    ReBRAC (Tarasov et al., 2023) penalises that error, with a weight tuned for each dataset. The
    log divides the weight by the error, so a narrow log binds the actor more than a random one.
    """
    return CLONING_WEIGHT * (((action - logged) * varies).square().mean() + MIN_CLONING_ERROR).log()


def cloning_gradient(action: np.ndarray, logged: np.ndarray, varies: np.ndarray) -> np.ndarray:
    """Return the gradient of `cloning_penalty` by `action`."""
    error = (action - logged) * varies
    return error * (2 * CLONING_WEIGHT / error.size / (np.square(error).mean() + MIN_CLONING_ERROR))
