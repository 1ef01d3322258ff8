"""Explaining a stored model's reward, with those that the other seeds of its sweep learnt."""

from dataclasses import replace

from rayirl.envs.learnt_reward import Reward
from rayirl.envs.noise import Noise
from rayirl.envs.reward_sample import MAX_WIDTH, RewardSample
from rayirl.errors import InputError
from rayirl.io.fs import parse_path, uri_of
from rayirl.io.storage import MODEL_FILE, read_json
from rayirl.report.explanation import MAX_SEEDS, Explanation
from rayirl.service import models, playing
from rayirl.service.records.record import SweepRecord, sweep_folder
from rayirl.service.records.trial_record import TrialRecord

EPISODES = 20
PLAYED = "The model keeps no demonstrated steps, so its own episodes stand in for them."


def explain(reference: str) -> tuple[Explanation, list[str]]:
    """Return the explanation and its notes. Only a model that keeps no steps plays its env."""
    trial = _best_with_reward(reference) or playing.trial_of(reference)
    model = uri_of(trial.model) if trial else reference
    rewards = [models.load_reward(model)[0]]
    if (width := rewards[0].encoding.width) > MAX_WIDTH:
        raise InputError(
            f"its observations have {width:,} entries, and the limit for an explanation is "
            f"{MAX_WIDTH}. Call model.reward on states of your own."
        )
    others = _other_seeds(trial)[: MAX_SEEDS - 1] if trial else []
    rewards += [models.load_reward(uri_of(each.model))[0] for each in others]
    if any(each.sample for each in rewards):
        return (explanation := Explanation(rewards)), explanation.notes()
    explanation = Explanation([_with_played_steps(rewards[0], model), *rewards[1:]])
    return explanation, [PLAYED, *explanation.notes()]


def _best_with_reward(reference: str) -> TrialRecord | None:
    """If `reference` is a sweep, return the best of its trials that learnt a reward."""
    if not (folder := sweep_folder(parse_path(reference))):
        return None
    return models.best_trial(
        SweepRecord(folder), lambda trial: "reward" in read_json(trial.model / MODEL_FILE)
    )


def _other_seeds(trial: TrialRecord) -> list[TrialRecord]:
    """Return the finished trials of its sweep that differ from `trial` only in their seed."""
    sweep, own = SweepRecord(trial.sweep), trial.stored
    ids = [own.with_seed(seed).id for seed in sweep.experiment.seeds if seed != own.seed]
    found = [sweep.trials[each] for each in ids if each in sweep.trials]
    return [each for each in found if each.status()["status"] == "finished"]


def _with_played_steps(reward: Reward, reference: str) -> Reward:
    from rayirl.data.demos.fitting import encode  # It imports pandas.

    model = playing.load_to_play(reference, None, trust=False)
    env_spec = playing.env_for(model.env, None, ())
    own, random = (
        encode(
            playing.record(model, env_spec, EPISODES, 0, None, noise), model.encoding, model.actions
        )
        for noise in (None, Noise(epsilon=1))
    )
    return replace(reward, sample=RewardSample.of(own, random, ()))
