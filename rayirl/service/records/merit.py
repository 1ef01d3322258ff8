"""How configurations rank, by the scores of their seeds."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from statistics import fmean

Merit = list[float]
"""Of a configuration's seeds on one env. Larger is better, and `[]` is the least."""
Merits = dict[str, list[dict[str, Merit]]]
"""By configuration, rung and env."""


def ranks_by_env(merits: Mapping[str, Mapping[str, Merit]]) -> dict[str, list[int]]:
    """For each configuration, how many others are strictly better on each of its envs."""
    fields: dict[str, list[Merit]] = defaultdict(list)
    for by_env in merits.values():
        for env, merit in by_env.items():
            fields[env].append(merit)
    for field in fields.values():
        field.sort()
    return {
        each: [len(fields[env]) - bisect_right(fields[env], merit) for env, merit in by_env.items()]
        for each, by_env in merits.items()
    }


def merit_of(scores: list[float], failed: int, mode: str) -> Merit:
    """Failed seeds count first: leaving them out would flatter what is left."""
    if not scores:
        return []
    return [-failed / (failed + len(scores)), fmean(scores) * (1 if mode == "max" else -1)]


def places(merits: Merits) -> dict[str, int]:
    """The place of each judged configuration, from 0: by how far it got, then by its ranks."""
    keys = {}
    for rung in range(max(map(len, merits.values()), default=0)):
        judged = {each: own[rung] for each, own in merits.items() if len(own) > rung}
        for each, ranks in ranks_by_env(judged).items():
            keys[each] = (not any(judged[each].values()), -rung, fmean(ranks))
    order = {key: place for place, key in enumerate(sorted(set(keys.values())))}
    return {each: order[key] for each, key in keys.items()}
