"""A recorded episode as a GIF: the env's frames, with the predicted returns beside them."""

import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageFont

from rayirl.evaluation.recording import Recording

if TYPE_CHECKING:
    from rayirl.agents.model import ReturnModel

MAX_BYTES = 4_000_000
MAX_SECONDS, MIN_FRAME_MS, MAX_FRAME_MS, LAST_FRAME_MS = 30, 30, 500, 1_500
MAX_ACTIONS, QUANTILES, BINS = 6, 400, 60
HEADER, PANEL_WIDTH, MIN_WIDTH, MIN_HEIGHT, MARGIN, LABELS = 30, 360, 340, 260, 12, 96
"""Sizes in pixels."""
INK, GREY, PALE, BLUE = "#1b1f24", "#6b7280", "#c3c8d0", "#1f6fd0"
FONT = ImageFont.load_default(13)


@dataclass(frozen=True)
class Prediction:
    """The predicted return of one action at one step."""

    action: Any
    is_chosen: bool
    mean: float
    quantiles: np.ndarray


def animation(recording: Recording) -> bytes:
    """Return the GIF. Frames are dropped evenly until it has at most `MAX_BYTES`."""
    frames, model = recording.frames, recording.predictor
    steps = [step for step in frames.by_step if step < len(recording.actions)]
    predictions = {step: _predict(model, recording, step) for step in steps} if model else {}
    span = _span([each for at_step in predictions.values() for each in at_step])
    pictures = {
        step: _draw(recording, step, predictions.get(step, []), span).quantize(
            128, Image.Quantize.FASTOCTREE
        )
        for step in frames.by_step
    }
    while True:
        first, *others = (pictures[step] for step in frames.by_step)
        ms = min(1_000 * frames.stride / frames.fps, 1_000 * MAX_SECONDS / len(others))
        durations = [int(np.clip(ms, MIN_FRAME_MS, MAX_FRAME_MS))] * len(others) + [LAST_FRAME_MS]
        gif = io.BytesIO()
        first.save(gif, "GIF", save_all=True, append_images=others, duration=durations, loop=0)
        if gif.tell() <= MAX_BYTES:
            return gif.getvalue()
        frames.thin()


def _predict(model: "ReturnModel", recording: Recording, step: int) -> list[Prediction]:
    """Predict the returns of the chosen action, and of the best other discrete ones."""
    import torch

    z, mask = model.returns_at(recording.episode, step), recording.episode.masks[step]
    levels = (torch.arange(QUANTILES) + 0.5) / QUANTILES
    if not model.actions.count:
        return [Prediction("taken", True, float(z.mean), z.quantiles(levels).numpy())]
    means, chosen = z.mean.numpy(), int(model.actions.read([recording.actions[step]])[0])
    legal = np.arange(len(means)) if mask is None else np.flatnonzero(mask)
    shown = sorted(sorted(legal, key=lambda a: (a != chosen, -means[a]))[:MAX_ACTIONS])
    quantiles = z.quantiles(levels).T.numpy()
    actions = np.asarray(model.actions.at(np.array(shown))).tolist()
    pairs = zip(shown, actions, strict=True)
    return [Prediction(action, a == chosen, float(means[a]), quantiles[a]) for a, action in pairs]


def _span(predictions: list[Prediction]) -> tuple[float, float]:
    """Return the ends of one axis for all frames, which holds every quantile and mean."""
    ends = [x for each in predictions for x in (each.quantiles[0], each.mean, each.quantiles[-1])]
    low, high = float(min(ends, default=0)), float(max(ends, default=0))
    margin = max(0.03 * (high - low), 1e-3 * max(abs(low), abs(high)), 1e-9)
    return low - margin, high + margin


def _draw(
    recording: Recording, step: int, predictions: list[Prediction], span: tuple[float, float]
) -> Image.Image:
    """Draw one frame under its step and running return, and beside it any predictions."""
    episode, model = recording.episode, recording.predictor
    width, height = recording.frames.by_step[0].size
    panel = max(width, MIN_WIDTH)
    size = (panel + PANEL_WIDTH, max(height, MIN_HEIGHT)) if model else (panel, height)
    picture = Image.new("RGB", (size[0], size[1] + HEADER), "white")
    picture.paste(recording.frames.by_step[step].resize((width, height)), (0, HEADER))
    pen = ImageDraw.Draw(picture)
    text = f"Step {step:,}    Return so far {sum(episode.env_rewards[:step]):,.5g}"
    if step == len(episode.rewards):
        text += "    Terminated" if episode.terminated else "    Truncated"
    pen.text((MARGIN, HEADER / 2), text, INK, FONT, "lm")
    if model and predictions:
        kind = "return" if model.predicts_env_reward else "learnt return"
        kind = kind if model.is_distributional else f"mean {kind}"
        title = f"Predicted {kind} from here, gamma {model.gamma:g}"
        pen.text((picture.width - MARGIN, HEADER / 2), title, INK, FONT, "rm")
        box = (panel + MARGIN + LABELS, HEADER, picture.width - 2 * MARGIN, picture.height - 44)
        _draw_histograms(pen, box, predictions, span)
        _draw_axis(pen, box, span)
    return picture


def _draw_histograms(
    pen: ImageDraw.ImageDraw,
    box: tuple[int, int, int, int],
    predictions: list[Prediction],
    span: tuple[float, float],
) -> None:
    """Draw a row for each action. Any bin with some probability is at least two pixels high."""
    left, top, right, bottom = box
    row, edges = (bottom - top) / len(predictions), np.linspace(left, right, BINS + 1)
    for place, each in enumerate(predictions, 1):
        floor, colour = top + place * row, BLUE if each.is_chosen else PALE
        counts = np.histogram(each.quantiles.astype(float), BINS, span)[0]
        for index in np.flatnonzero(counts):
            bar = max(0.8 * row * counts[index] / counts.max(), 2)
            pen.rectangle((edges[index], floor - bar, edges[index + 1], floor), colour)
        mean = float(np.interp(each.mean, span, (left, right)))
        pen.line((left, floor, right, floor), GREY)
        pen.line((mean, floor - min(row / 3, 16), mean, floor), INK, 2)
        action = str(each.action).replace(" ", "")
        label = f"action {action}" if len(action) <= 5 else action[:13]
        where, ink = (left - LABELS, floor), BLUE if each.is_chosen else GREY
        pen.text(where, f"{label}\nmean {each.mean:.3g}", ink, FONT, "ld", spacing=1)


def _draw_axis(
    pen: ImageDraw.ImageDraw, box: tuple[int, int, int, int], span: tuple[float, float]
) -> None:
    left, _, right, bottom = box
    for tick in MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(*span):
        if span[0] <= tick <= span[1]:
            x = float(np.interp(tick, span, (left, right)))
            pen.line((x, bottom, x, bottom + 4), GREY)
            pen.text((x, bottom + 6), f"{tick + 0.0:.5g}", GREY, FONT, "ma")
    pen.text((right, bottom + 24), "Blue: the action taken. Black: the mean.", GREY, FONT, "ra")
