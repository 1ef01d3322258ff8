"""Encoded expert transitions, and which of them have the inputs that a reward network needs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rayirl.data.demos.demonstrations import LOG_LAST_OBS, Demonstrations, path_of
from rayirl.data.demos.fitting import encode
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.learnt_reward import RewardInputs
from rayirl.envs.masks import KEY, read_mask
from rayirl.envs.solvable import states_of
from rayirl.envs.tabular import TabularMDP
from rayirl.envs.transitions import Transitions
from rayirl.errors import InputError


@dataclass(frozen=True)
class ExpertTransitions:
    steps: Transitions[np.ndarray]
    has_next_obs: np.ndarray
    """[N]. Where it is false, the step is terminal and its `next_obs` is a placeholder."""

    @classmethod
    def of(
        cls,
        demos: Demonstrations,
        encoding: Encoding,
        actions: Actions,
        mdp: tuple[TabularMDP, np.ndarray] | None,
        is_masked: bool = False,
    ) -> Self:
        """Encode `demos`. Fill in a missing last observation if `mdp` allows only one.

        In a masked env, add the masks if `mdp` or the observations give them.
        """
        steps = replace(encode(demos, encoding, actions), episode=demos.episode)
        known = demos.has_next_obs.copy()
        if not demos.has_actions:
            return cls(steps, known)
        if mdp and not known.all():
            (table, state_obs), missing = mdp, np.flatnonzero(~known)
            state = states_of(state_obs, steps.obs[missing])
            pairs = state, steps.action[missing]
            possible = table.terminated[pairs] & (table.probability[pairs] > 0)
            lowest = np.where(possible, table.next_state[pairs], len(state_obs)).min(1)
            highest = np.where(possible, table.next_state[pairs], -1).max(1)
            found = (lowest == highest) & (state >= 0)
            next_obs = steps.next_obs.copy()
            next_obs[missing[found]], known[missing[found]] = state_obs[lowest[found]], True
            steps = replace(steps, next_obs=next_obs)
        if is_masked:
            steps = _with_masks(steps, demos, actions, mdp)
        return cls(steps, known)

    def usable(self, inputs: RewardInputs) -> np.ndarray:
        """Return a mask [N] of the steps that have all the `inputs` of a reward."""
        return self.has_next_obs | (inputs != "next_obs")

    def for_reward(self, inputs: RewardInputs, held_out: np.ndarray) -> Transitions[np.ndarray]:
        """Return the training steps: those that have the reward's `inputs`, less `held_out`."""
        if not (kept := self.usable(inputs) & ~held_out).any():
            raise InputError(
                "this algorithm's reward needs next observations, and no step has one. Use gail or "
                f"bc. {LOG_LAST_OBS}",
                ("demos",),
            )
        return self.steps[kept]

    def notes(self, inputs: RewardInputs) -> list[str]:
        """Say which steps such a reward was not trained on."""
        if not (count := np.sum(~self.usable(inputs))):
            return []
        return [
            f"The reward depends on the next observation, so {count:,} terminal steps that have "
            "none were left out, and the agent may learn to avoid the ends that were demonstrated. "
            "gail, wail and bc can use those steps."
        ]


def _with_masks(
    steps: Transitions[np.ndarray],
    demos: Demonstrations,
    actions: Actions,
    mdp: tuple[TabularMDP, np.ndarray] | None,
) -> Transitions[np.ndarray]:
    """Return `steps` with their masks, if these are known. Refuses an illegal demonstration."""
    if mdp:
        mask, next_mask = (mdp[0].legal[states_of(mdp[1], x)] for x in (steps.obs, steps.next_obs))
    elif (path := path_of([KEY])) in demos.obs:
        mask, next_mask = (
            np.array([read_mask(each, actions) for each in leaves[path]])
            for leaves in (demos.obs, demos.next_obs)
        )
    else:
        return steps
    if not (is_legal := mask[np.arange(len(steps)), steps.action]).all():
        raise InputError(
            f"{demos.origin.of(int(is_legal.argmin()))}: the env's mask forbids this action. "
            "Remove the episode, or leave out action_mask.",
            ("demos",),
        )
    return replace(steps, mask=mask, next_mask=next_mask | ~next_mask.any(1, keepdims=True))
