"""Rolling out a stored model in an env, without Ray."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from rayirl.core.model import Player
from rayirl.core.training import Metrics
from rayirl.envs.actions import Actions
from rayirl.envs.checks import checked_spec
from rayirl.envs.conforming import closing
from rayirl.envs.encoding import Encoding
from rayirl.envs.episodes import Evaluator, episode_metrics, episode_seeds
from rayirl.envs.info import InfoKeys
from rayirl.envs.noise import Noise
from rayirl.envs.spec import EnvSpec
from rayirl.errors import EnvError, InputError, describe
from rayirl.evaluation.observed import observed_risk
from rayirl.io import fs
from rayirl.service import models
from rayirl.service.containment import watching
from rayirl.service.experiments.source import Source
from rayirl.service.records.record import MANIFEST, home
from rayirl.service.records.trial_record import TrialRecord

if TYPE_CHECKING:
    from rayirl.data.demos.demonstrations import Demonstrations


def load_to_play(reference: str, env_id: str | None, trust: bool) -> Player:
    """Load a model, with any class of the user's if its own env, and so its code, runs anyway."""
    return models.load_player(reference, trust or env_id is None)


def env_for(own: EnvSpec | None, env_id: str | None, overrides: Sequence[str]) -> EnvSpec:
    """Return the model's `own` env or `env_id`, with `env_config.KEY=VALUE` overrides applied."""
    env_spec = EnvSpec(id=env_id, action_mask=bool(own and own.action_mask)) if env_id else own
    if env_spec is None:
        raise InputError("this model does not name its env. Give one with --env.")
    changes = Source.of({"env_config": {}}, overrides).data
    if set(changes) != {"env_config"} or not isinstance(changes["env_config"], dict):
        raise InputError("here --set takes env_config.KEY=VALUE.")
    return env_spec.with_config(changes["env_config"])


def evaluate(
    model: Player,
    spec: EnvSpec,
    episodes: int,
    seed: int,
    max_steps: int | None,
    cause: str = "",
    info: InfoKeys | None = None,
) -> tuple[Metrics, list[str]]:
    """Play fresh episodes, check any predictions against them, and return metrics and notes.

    `cause` is a known reason for which the predictions may be off.
    """
    with _evaluator(model, spec, episodes, max_steps, info) as (evaluator, notes):
        played = evaluator.roll_out(model.act_in, episode_seeds(seed, "evaluate", episodes))
        notes += evaluator.check_info(played)
    metrics = episode_metrics(played)
    if not model.predicts_env_reward:
        return metrics | observed_risk(played, model.gamma, model.cvar_level), notes
    from rayirl.evaluation.calibration import OTHER_ENV, check_predictions  # It imports torch.

    is_other_env = model.env and spec != model.env
    checked, warnings = check_predictions(model, played, OTHER_ENV if is_other_env else cause)
    return metrics | checked, notes + warnings


def record(
    model: Player,
    env_spec: EnvSpec,
    episodes: int,
    seed: int,
    max_steps: int | None,
    noise: Noise | None = None,
) -> "Demonstrations":
    """Play fresh episodes, and return them as demonstrations.

    The policies of a set take turns. If they outnumber the episodes, evenly spaced ones are used.
    """
    from rayirl.data.demos.trajectories import from_episodes

    seeds = episode_seeds(seed, "record", episodes)
    players, played = [model], []
    with _evaluator(model, env_spec, episodes, max_steps) as (evaluator, notes):
        if model.can("list_policies"):
            policies = cast(Sequence[Player], model)
            count = min(len(policies), episodes)
            players = [policies[turn * len(policies) // count] for turn in range(count)]
        actions, rng = Actions.of(evaluator.envs[0].action_space), np.random.default_rng(seed)
        for turn, player in enumerate(players):
            act = noise.around(player.act_in, actions, rng) if noise else player.act_in
            played += evaluator.roll_out(act, seeds[turn :: len(players)], traced=True)
        demos = from_episodes(env_spec.id, played, Encoding.of(evaluator.envs[0].observation_space))
        return replace(demos, reading_notes=(*demos.reading_notes, *notes))


@dataclass(frozen=True)
class Watched:
    """An episode as the content of a file, with its summary."""

    content: bytes
    facts: dict[str, Any]
    notes: list[str]


def watch(
    reference: str,
    env_id: str | None,
    overrides: Sequence[str],
    seed: int,
    max_steps: int | None,
    as_gif: bool,
    trust: bool = False,
) -> Watched:
    """Play one episode of a stored model, and return it as a GIF or as a CSV table."""
    from rayirl.evaluation.animation import animation
    from rayirl.evaluation.recording import record_episode
    from rayirl.evaluation.step_table import step_table

    model = load_to_play(reference, env_id, trust)
    env_spec = env_for(model.env, env_id, overrides)
    with watching():
        recording = record_episode(model, env_spec, seed, max_steps, rendered=as_gif)
    episode, steps = recording.episode, len(recording.actions)
    if as_gif:
        content, stride = animation(recording), recording.frames.stride
        notes = [f"The GIF shows one step in {stride}, to stay small."] if stride > 1 else []
    else:
        content, notes = step_table(recording, _logged_names(reference))
    if episode.cut:
        notes.append(f"The episode was cut at {steps:,} steps. For more, set --max-steps.")
    if recording.predictor and model.env and env_spec != model.env:
        notes.append("The predicted returns are those of the env that the model was trained on.")
    notes += env_spec.notes_on_folder(models.project_of(reference)) + recording.notes
    facts = {"env": env_spec.id, "steps": steps, "return": episode.env_return}
    return Watched(content, facts, notes)


def is_in_home(reference: str) -> bool:
    """Return whether a model belongs to a sweep under RAYIRL_HOME."""
    sweep = trial.sweep if (trial := trial_of(reference)) else None
    return isinstance(sweep, Path) and sweep.parent.resolve() == home().resolve()


def trial_of(reference: str) -> TrialRecord | None:
    """Return the trial whose folder holds a model, if there is one."""
    with suppress(InputError):
        trial = TrialRecord((folder := models.model_folder(reference)).parent)
        if folder == trial.model and fs.is_file(trial.sweep / MANIFEST):
            return trial
    return None


def _logged_names(reference: str) -> Sequence[str]:
    """Return the columns that held the observation in the log that a model learnt from, if any."""
    with suppress(InputError):
        match trial.stored.inputs if (trial := trial_of(reference)) else None:
            case {"demos": {"columns": {"obs": [_, _, *_] as names}}} | {
                "dataset": {"columns": {"obs": [_, _, *_] as names}}
            }:
                return names
    return ()


@contextmanager
def _evaluator(
    model: Player,
    env_spec: EnvSpec,
    episodes: int,
    max_steps: int | None,
    info: InfoKeys | None = None,
) -> Iterator[tuple[Evaluator, list[str]]]:
    """Check the env, and yield an evaluator with copies of it and the notes of the check."""
    with watching(), ExitStack() as stack:
        env_spec, notes = checked_spec(env_spec)
        evaluator = Evaluator(env_spec, min(episodes, 16), max_steps or model.max_steps, info)
        for env in evaluator.envs:
            stack.enter_context(closing(env))
        try:
            model.check_spaces(evaluator.envs[0].observation_space, evaluator.envs[0].action_space)
            yield evaluator, notes
        except (InputError, EnvError):
            raise
        except Exception as error:
            raise InputError(f"playing {env_spec.id} raised {describe(error)}") from error
