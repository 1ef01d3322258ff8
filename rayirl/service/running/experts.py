"""The checks on an experiment's `expert`, before any trial asks it."""

from rayirl.core.expert import KEY, Expert, is_function
from rayirl.envs.actions import Actions
from rayirl.envs.conforming import closing
from rayirl.envs.masks import MASK
from rayirl.envs.spec import EnvSpec
from rayirl.envs.walks import preserving_global_rngs
from rayirl.errors import InputError, under
from rayirl.service.running.inputs import SweepInputs
from rayirl.service.running.warm_start import with_model_statistics

WRAP_IT = "Name a function of yours that calls rayirl.load(MODEL, trust=True) once, and then acts."


@preserving_global_rngs()
def checked_expert(given: object, env_spec: EnvSpec, inputs: SweepInputs) -> tuple[str, EnvSpec]:
    """Ask the expert once. Return the trial's `expert`, and the env as the expert needs it."""
    reference, model = str(given), None
    if is_function(given):
        env_spec = env_spec.model_copy(update={"folder": str(inputs.folder)})
    else:
        try:
            reference, model = inputs.player(given, None, WRAP_IT)
        except InputError as error:
            raise InputError(
                f"{error.message} A function is written module:function.", KEY
            ) from None
        if model.has_memory:
            message = "its actions depend on the rewards so far, which a clone does not see."
            raise InputError(f"{message} Name a model with another risk than episode_cvar.", KEY)
        env_spec = with_model_statistics(env_spec, model, KEY)
    with closing(env_spec.make()) as env:
        actions = Actions.of(env.action_space)
        if model is not None:
            with under(*KEY):
                model.check_spaces(env.observation_space, env.action_space)
        expert = (
            Expert.of(reference, env_spec, actions) if model is None else Expert(model.act, actions)
        )
        obs, info = env.reset(seed=0)
        expert.label(obs, info.get(MASK))
    return reference, env_spec
