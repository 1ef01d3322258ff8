"""The two rules that rank configurations, and what to say where they disagree.

By the mean over seeds: `rayirl.load(SWEEP)`, the closing table and the searches, since every seed
counts in what a user gets. By the interquartile mean (IQM): the report, since one outlying seed
should not decide a comparison.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np

MeanScore = list[float]
"""Of a configuration's seeds on one env. Larger is better, and `[]` is the least."""
RungScores = dict[str, list[dict[str, MeanScore]]]
"""By configuration, rung and env."""


class Standing(NamedTuple):
    """The IQM rule, as a sort key in which larger is better. The mean only breaks a tie."""

    lost_no_seed: bool
    iqm: float
    mean: float


class Seeds(NamedTuple):
    """The results of one configuration on one env."""

    scores: Mapping[int, float]
    """By seed. Larger is better."""
    failed: int = 0
    lost: int = 0
    """Those that failed, and those that finished with no score."""


Results = Mapping[str, Mapping[str | None, Seeds]]
"""By configuration and env."""


def mean_score(scores: list[float], failed: int, mode: str) -> MeanScore:
    """The mean rule. Failed seeds count first: leaving them out would bias the mean upwards."""
    if not scores:
        return []
    return [-failed / (failed + len(scores)), fmean(scores) * (1 if mode == "max" else -1)]


def ranks_by_env(merits: Mapping[str, Mapping[str, MeanScore]]) -> dict[str, list[int]]:
    """For each configuration, how many others are strictly better on each of its envs."""
    fields: dict[str, list[MeanScore]] = defaultdict(list)
    for by_env in merits.values():
        for env, merit in by_env.items():
            fields[env].append(merit)
    for field in fields.values():
        field.sort()
    return {
        each: [len(fields[env]) - bisect_right(fields[env], merit) for env, merit in by_env.items()]
        for each, by_env in merits.items()
    }


def ranks(merits: RungScores) -> dict[str, int]:
    """The place of each judged configuration, from 0: by how far it got, then by its ranks."""
    keys = {}
    for rung in range(max(map(len, merits.values()), default=0)):
        judged = {each: own[rung] for each, own in merits.items() if len(own) > rung}
        for each, by_env in ranks_by_env(judged).items():
            keys[each] = (not any(judged[each].values()), -rung, fmean(by_env))
    order = {key: place for place, key in enumerate(sorted(set(keys.values())))}
    return {each: order[key] for each, key in keys.items()}


def mean_ranks(results: Results) -> dict[str, float]:
    """Rank each configuration by the mean rule on each env, and average its ranks. 0 is best."""
    merits = {
        config: {
            env or "": mean_score(list(seeds.scores.values()), seeds.failed, "max")
            for env, seeds in by_env.items()
        }
        for config, by_env in results.items()
    }
    return {config: fmean(ranks) for config, ranks in ranks_by_env(merits).items()}


def iqm(scores: np.ndarray) -> np.ndarray:
    """The mean of the middle half of the last axis."""
    cut = scores.shape[-1] // 4
    return np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(-1)


def normalised(results: Results) -> dict[str, dict[str | None, dict[int, float]]]:
    """Scale scores from 0 for each env's worst run to 1 for its best.

    Returns them by configuration, env and seed, for the configurations that have a seed in common
    on every env.
    """
    runs: dict[str | None, list[float]] = defaultdict(list)
    for by_env in results.values():
        for env, seeds in by_env.items():
            runs[env] += seeds.scores.values()
    scales = {env: (min(own), max(own) - min(own) or 1) for env, own in runs.items() if own}
    return {
        config: {
            env: {seed: (x - worst) / span for seed, x in by_env[env].scores.items()}
            for env, (worst, span) in scales.items()
        }
        for config, by_env in results.items()
        if len(by_env) == len(runs) and set.intersection(*(set(s.scores) for s in by_env.values()))
    }


def standings(results: Results) -> dict[str, Standing]:
    """Apply the IQM rule: to the scores of a single env, or to the normalised scores of several."""
    found = {}
    for config, by_env in normalised(results).items():
        seeds = list(results[config].values())
        parts = [seeds[0].scores] if len(seeds) == 1 else by_env.values()
        scores = np.array([score for part in parts for score in part.values()])
        lost = sum(each.lost for each in seeds)
        found[config] = Standing(not lost, float(iqm(scores)), fmean(scores))
    return found


def disagreement(results: Results, best: str, labels: Mapping[str, str]) -> str | None:
    """Name both choices, if the IQM rule puts another configuration above the mean's `best`."""
    by_iqm = standings(results)
    leader = max(by_iqm, key=by_iqm.__getitem__, default=best)
    if by_iqm.get(best) == by_iqm.get(leader):
        return None
    return (
        f"The rankings disagree. By the mean over seeds the best configuration is {labels[best]}, "
        "which the sweep's name stands for in rayirl.load and in commands. By the interquartile "
        f"mean (IQM) it is {labels[leader]}, which leads the report. To choose, name SWEEP/TRIAL."
    )
