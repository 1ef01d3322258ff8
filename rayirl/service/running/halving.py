"""Successive halving over configurations (Li et al., 2020), as a function of their merits."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from rayirl.report.ranking import RungScores, ranks_by_env

PRUNED = 0.0
MIN_FINALISTS = 2  # A report cannot test a leader that has no rival.


@dataclass(frozen=True)
class Halving:
    grace: float
    reduction: float
    configurations: int

    @property
    def rungs(self) -> list[float]:
        """The shares of the stop at which configurations are judged. The last is 1."""
        rungs, share = [], self.grace
        while share < 1:
            rungs.append(round(share, 9))
            share *= self.reduction
            if share * self.reduction > 1:  # So near the end, a cut would save little.
                break
        return [*rungs, 1.0]

    def allowances(
        self, merits: RungScores, active: Collection[str], unborn: int
    ) -> dict[str, float]:
        """The share of its stop to which each configuration may train for now, or PRUNED.

        `active` ones have trials that can still run, and `unborn` are yet to be proposed. One goes
        on as soon as none of those could push it out, so the outcome does not depend on timing.
        """
        entrants, unknown = list(merits), unborn
        allowed = dict.fromkeys(entrants, self.rungs[0])
        for rung, following in enumerate(self.rungs[1:]):
            quota = math.ceil(self.configurations / self.reduction ** (rung + 1))
            quota = max(quota, MIN_FINALISTS)
            judged = {each: merits[each][rung] for each in entrants if len(merits[each]) > rung}
            unknown += sum(each in active for each in entrants if each not in judged)
            entrants, undecided = [], 0
            for each, ranks in ranks_by_env(judged).items():
                if min(ranks) >= quota:
                    allowed[each] = PRUNED
                elif min(ranks) + unknown < quota:
                    allowed[each] = following
                    entrants.append(each)
                else:
                    undecided += 1
            unknown += undecided
        # A failed configuration that is retried comes too late to push out one that has finished.
        return allowed | {each: 1.0 for each, own in merits.items() if len(own) == len(self.rungs)}
