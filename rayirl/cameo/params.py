"""The params of `cameo`."""

from itertools import pairwise
from typing import Annotated, Any, Literal

from gymnasium import Env
from pydantic import Field, field_validator

from rayirl.cameo.descriptors import check_descriptors
from rayirl.core.params import AlgorithmParams
from rayirl.envs.actions import Actions
from rayirl.envs.encoding import Encoding
from rayirl.envs.learnt_reward import Relabelled
from rayirl.envs.spec import EnvSpec
from rayirl.envs.wrapping import DEFAULT_MAX_STEPS, time_limit
from rayirl.errors import InputError
from rayirl.utils.settings import Count, Fraction, Positive, Real

MAX_WEIGHTS, MAX_BYTES = 100_000, 2**30


class CameoParams(AlgorithmParams):
    algorithm = "cameo"
    network_params = frozenset({"hidden"})

    method: Literal["archive", "posterior", "metropolis", "flow", "flow_curiosity"] = "archive"
    """The sampler: how the chains propose and accept new weights."""
    success_return: Real | None = None
    """The mean return at which a policy succeeds. By default, the env's reward threshold."""
    gamma: Fraction = 1
    """The discount factor of returns. With `reward_from`, it defaults to that of the reward."""
    chains: Annotated[Count, Field(le=65_536)] | None = None
    """The total number of chains. By default, 64 for each actor."""
    hidden: Annotated[tuple[Annotated[Count, Field(le=1024)], ...], Field(max_length=4)] = (8,)
    """The policy's hidden layer sizes. `[]` is linear: on Discrete states, a table of logits."""
    episodes: Annotated[Count, Field(le=1_000)] = 8
    """Episodes over which a proposal's return is averaged. A deterministic env needs only one."""
    deterministic: Literal[False] | None = None
    """Set `false` if the env is stochastic only in states that random play does not reach."""
    max_steps: Annotated[Count, Field(le=100_000)] | None = None
    """Truncates episodes at this step. By default the env's time limit, or 1,000 without one."""
    temperature: Positive | None = None
    """T in exp(return / T). By default 3 times the median nonzero reward; less if sparse."""
    descriptors: dict[str, tuple[Real, Real] | None] = {}
    """The behaviour descriptors: names, each with its `[low, high]` or `null`."""
    bins: Annotated[Count, Field(le=10_000)] = 32
    """Grid cells across the range of each descriptor."""
    archive_size: Annotated[Count, Field(ge=4)] = 20_000
    """The archive's capacity, in behaviours. Failing ones take at most a quarter of it."""
    max_policies: Count = 2_000
    """How many of the best behaviours are evaluated again for export, at most."""
    exchange_every: Count = 10
    """The mean number of chain steps between synchronisations of the actors' archives."""
    step_size: Positive = 0.5
    """The random walk's standard deviation, or the largest pCN step of `posterior` (at most 1)."""
    local_steps: Count = 4
    """`flow`, `flow_curiosity`: random-walk steps between proposals from the flow."""
    return_weight: Fraction = 0.9
    """`flow_curiosity`: the weight of the return against the curiosity bonus (mu in eq. 3.9)."""

    @field_validator("descriptors", mode="before")
    @classmethod
    def _accept_names_without_bounds(cls, given: Any) -> Any:
        """Turn one name, or a list of names, into a mapping to no bounds."""
        names = [given] if isinstance(given, str) else given
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            return dict.fromkeys(names)
        for name, ends in given.items() if isinstance(given, dict) else ():
            if ends is not None and (not isinstance(ends, list | tuple) or len(ends) != 2):
                raise InputError("give [low, high], or null.", (name,))
        return given

    @classmethod
    def defaults_for_env(cls, env: Env[Any, Any]) -> dict[str, Any]:
        if isinstance(env, Relabelled):
            same_gamma = env.gamma == env.learnt.gamma
            return {"success_return": env.learnt.success_return if same_gamma else None}
        return {"success_return": env.spec and env.spec.reward_threshold}

    def step_limit(self, env: Env[Any, Any]) -> int:
        """Return the lower of `max_steps` and the env's time limit, or a default without them."""
        return min(filter(None, [self.max_steps, time_limit(env)]), default=DEFAULT_MAX_STEPS)

    def names_modules(self) -> bool:
        return any(":" in name for name in self.descriptors)

    def check_trial(self, env_spec: EnvSpec, env: Env[Any, Any], actors: int) -> None:
        actions, encoding = Actions.of(env.action_space), Encoding.of(env.observation_space)
        if self.success_return is None:
            what = "the reward, under this gamma," if isinstance(env, Relabelled) else env_spec.id
            raise InputError(
                f"{what} has no reward threshold, so set this to the mean return that counts "
                "as success.",
                ("params", "success_return"),
            )
        if self.chains and self.chains < actors:
            raise InputError(f"{actors} actors need at least one chain each.", ("params", "chains"))
        if self.method == "posterior" and self.step_size > 1:
            raise InputError("a pCN step is at most 1.", ("params", "step_size"))
        averaged = 0 if actions.sizes else actions.columns  # A joint action's index has no mean.
        check_descriptors(self.descriptors, env_spec, encoding.width, averaged)
        self._check_size([encoding.features, *self.hidden, actions.count or actions.columns])

    def _check_size(self, widths: list[int]) -> None:
        """Raise an InputError if one policy, the archive or the chains would be too large."""
        weights = sum((before + 1) * after for before, after in pairwise(widths))
        if weights > MAX_WEIGHTS:
            raise InputError(
                f"a policy would have {weights:,} weights, and the limit is {MAX_WEIGHTS:,}. Use "
                "smaller layers or observations.",
                ("params", "hidden"),
            )
        for key, rows in {"archive_size": self.archive_size, "chains": self.chains or 0}.items():
            if rows > (most := MAX_BYTES // (4 * weights + 200)):
                problem = f"policies of {weights:,} weights would take over 1 GB."
                raise InputError(f"{problem} Set at most {most:,}.", ("params", key))
