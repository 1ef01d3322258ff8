"""Successive halving over configurations (Li et al., 2020), as a function of their scores."""

import math
from collections.abc import Collection
from dataclasses import dataclass

from rayirl.report.ranking import RungScores, ranks_by_env

PRUNED = 0.0
MIN_FINALISTS = 2
"""A report needs a second configuration to test the leader against."""


@dataclass(frozen=True)
class Halving:
    grace: float
    reduction: float
    configurations: int

    @property
    def rungs(self) -> list[float]:
        """The fractions of the stop at which configurations are scored. The last is 1.

        After the first, there is no rung beyond 1 / `reduction`: pruning there would save little.
        """
        rungs = [self.grace] if self.grace < 1 else []
        while rungs and rungs[-1] * self.reduction * self.reduction <= 1:
            rungs.append(rungs[-1] * self.reduction)
        return [round(rung, 9) for rung in rungs] + [1.0]

    def targets(self, scores: RungScores, active: Collection[str], future: int) -> dict[str, float]:
        """Return the fraction of the stop to which each configuration may now train, or PRUNED.

        `active` configurations have trials that can still run, and `future` more are yet to be
        proposed. A configuration is promoted as soon as none of those could displace it, so the
        outcome does not depend on the order in which trials end.
        """
        candidates, unscored = list(scores), future
        targets = dict.fromkeys(candidates, self.rungs[0])
        for rung, next_rung in enumerate(self.rungs[1:]):
            quota = math.ceil(self.configurations / self.reduction ** (rung + 1))
            quota = max(quota, MIN_FINALISTS)
            scored = {each: scores[each][rung] for each in candidates if len(scores[each]) > rung}
            unscored += sum(each in active for each in candidates if each not in scored)
            candidates, undecided = [], 0
            for each, ranks in ranks_by_env(scored).items():
                if min(ranks) >= quota:
                    targets[each] = PRUNED
                elif min(ranks) + unscored < quota:
                    targets[each] = next_rung
                    candidates.append(each)
                else:
                    undecided += 1
            unscored += undecided
        # A failed configuration that is retried comes too late to displace one that has finished.
        return targets | {each: 1.0 for each, own in scores.items() if len(own) == len(self.rungs)}
