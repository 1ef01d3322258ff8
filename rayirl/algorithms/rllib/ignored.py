"""The settings of an AlgorithmConfig that have no effect on our algorithms, and what to use."""

import re
from collections.abc import Iterator
from typing import Any

from ray.rllib.callbacks.callbacks import RLlibCallback

_WRAPPER = "Use a Gymnasium wrapper, which applies to training and evaluation alike."
_EPISODE_CALLBACKS = "on_(episode_.*|sample_end)"
INSTEAD = {
    "model|_?model_config": "Set the layers with training(hidden=...).",
    "_(env_to_module|module_to_env|learner)_connector|observation_filter|preprocessor_pref"
    "|clip_rewards|clip_actions|normalize_actions|render_env|episode_lookback_horizon": _WRAPPER,
    "num_epochs|minibatch_size|shuffle_batch_per_epoch": (
        "Set training(batch_size=..., steps_per_update=...)."
    ),
    "explore|exploration_config": "Set training(exploration=..., epsilon_final=...).",
    "rollout_fragment_length|batch_mode|sample_timeout_s|count_steps_by": (
        "Set training(steps_per_round=...)."
    ),
    "optimizer|grad_clip_by|learner_config_dict|log_gradients|never_skip_update|_?torch_.*": (
        "The learner has its own Adam, with lr, lr_final_share and grad_clip."
    ),
    "num_gpus|num_gpus_per_env_runner": "Set learners(num_gpus_per_learner=...).",
    "input_.*|output|output_.*|prelearner_.*": "Training reads and writes no offline data.",
    "action_mask_key|compress_observations|num_aggregator_actors_per_learner"
    "|metrics_num_episodes_for_smoothing|restart_failed_sub_environments": "",
    f"callbacks_{_EPISODE_CALLBACKS}": f"Only evaluation calls it. {_WRAPPER}",
}


def notes_on_ignored(config: Any) -> Iterator[str]:
    """Yield a note for each such setting that differs from its default."""
    defaults = vars(type(config)())
    for name, value in vars(config).items():
        instead = next((text for names, text in INSTEAD.items() if re.fullmatch(names, name)), None)
        if instead is None or value == (default := defaults.get(name, value)):
            continue
        keys = _changed_keys(value, default) if name.endswith(("model", "model_config")) else []
        shown = name.lstrip("_") + (f" ({', '.join(keys)})" if keys else "")
        yield f"{config.algorithm} ignores {shown}. {instead}".strip()
    classes = config.callbacks_class
    for each in classes if isinstance(classes, list | tuple) else [classes]:
        for name in filter(re.compile(_EPISODE_CALLBACKS).fullmatch, vars(RLlibCallback)):
            if getattr(each, name, vars(RLlibCallback)[name]) is not vars(RLlibCallback)[name]:
                yield f"Only evaluation calls the callback {name}. {_WRAPPER}"


def _changed_keys(given: Any, default: dict[str, Any]) -> list[str]:
    """Return the keys that differ, of a mapping or of a dataclass such as DefaultModelConfig."""
    if not isinstance(given, dict):
        given, default = vars(given), vars(type(given)())
    return [key for key, value in given.items() if key not in default or value != default[key]]
