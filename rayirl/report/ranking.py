"""The two rules that rank configurations, and the note that is shown when they disagree.

`rayirl.load(SWEEP)`, the summary table of a sweep and the hyperparameter searches rank by the mean
over seeds, since every seed affects what a user gets. The report ranks by the interquartile mean
(IQM), since one outlying seed should not decide a comparison.

`import rayirl` and `rayirl list` use this module, so it must stay quick to import.
"""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np

MeanScore = list[float]
"""The mean rule's sort key for one configuration on one env. Larger is better; `[]` is worst."""
RungScores = dict[str, list[dict[str, MeanScore]]]
"""Mean scores by configuration, rung of successive halving, and env."""


class IQMKey(NamedTuple):
    """The IQM rule as a sort key, in which larger is better. The mean only breaks a tie."""

    lost_no_seed: bool
    iqm: float
    mean: float


class Seeds(NamedTuple):
    """The results of one configuration on one env."""

    scores: Mapping[int, float]
    """By seed. Larger is better."""
    failed: int = 0
    lost: int = 0
    """The number of seeds without a score, because they failed or did not log the metric."""


Results = Mapping[str, Mapping[str | None, Seeds]]
"""Each seed's result, by configuration and env."""


def with_direction(metric: str, mode: str) -> str:
    """Return a metric's name, followed by whether higher or lower is better."""
    return f"{metric} ({'higher' if mode == 'max' else 'lower'} is better)"


def mean_score(scores: list[float], failed: int, mode: str) -> MeanScore:
    """Return the mean rule's sort key: minus the fraction of failed seeds, then the signed mean.

    Failures come first, since leaving them out would bias the mean upwards.
    """
    if not scores:
        return []
    return [-failed / (failed + len(scores)), fmean(scores) * (1 if mode == "max" else -1)]


def ranks_by_env(scores: Mapping[str, Mapping[str, MeanScore]]) -> dict[str, list[int]]:
    """Count, for each configuration and each of its envs, the others that are strictly better."""
    rivals: dict[str, list[MeanScore]] = defaultdict(list)
    for by_env in scores.values():
        for env, score in by_env.items():
            insort(rivals[env], score)
    return {
        each: [len(rivals[env]) - bisect_right(rivals[env], score) for env, score in by_env.items()]
        for each, by_env in scores.items()
    }


def ranks(scores: RungScores) -> dict[str, int]:
    """Rank the evaluated configurations from 0: by the last rung reached, then by mean rank."""
    keys = {}
    for rung in range(max(map(len, scores.values()), default=0)):
        reached = {each: own[rung] for each, own in scores.items() if len(own) > rung}
        for each, by_env in ranks_by_env(reached).items():
            keys[each] = (not any(reached[each].values()), -rung, fmean(by_env))
    order = {key: rank for rank, key in enumerate(sorted(set(keys.values())))}
    return {each: order[key] for each, key in keys.items()}


def mean_ranks(results: Results) -> dict[str, float]:
    """Rank each configuration by the mean rule on each env, and average its ranks. 0 is best."""
    scores = {
        config: {
            env or "": mean_score(list(seeds.scores.values()), seeds.failed, "max")
            for env, seeds in by_env.items()
        }
        for config, by_env in results.items()
    }
    return {config: fmean(ranks) for config, ranks in ranks_by_env(scores).items()}


def iqm(scores: np.ndarray) -> np.ndarray:
    """Return the interquartile mean: the mean of the middle half along the last axis.

    It equals `scipy.stats.trim_mean(scores, 0.25, axis=-1)`. `rayirl list` computes it to see
    whether the two rules disagree, and importing `scipy.stats` would slow that command down.
    """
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


def standings(results: Results) -> dict[str, IQMKey]:
    """Return each configuration's IQM sort key. Scores are normalised if there are several envs."""
    keys = {}
    for config, by_env in normalised(results).items():
        seeds = list(results[config].values())
        parts = [seeds[0].scores] if len(seeds) == 1 else by_env.values()
        scores = np.array([score for part in parts for score in part.values()])
        lost = sum(each.lost for each in seeds)
        keys[config] = IQMKey(not lost, float(iqm(scores)), fmean(scores))
    return keys


def disagreement(results: Results, best: str, labels: Mapping[str, str]) -> str | None:
    """Return a note if the IQM rule prefers another configuration to `best`, the mean's choice."""
    by_iqm = standings(results)
    leader = max(by_iqm, key=by_iqm.__getitem__, default=best)
    if by_iqm.get(best) == by_iqm.get(leader):
        return None
    return (
        f"The rankings disagree. By the mean over seeds the best configuration is {labels[best]}, "
        "which the sweep's name stands for in rayirl.load and in commands. By the interquartile "
        f"mean (IQM) it is {labels[leader]}, which leads the report. To choose, name SWEEP/TRIAL."
    )
