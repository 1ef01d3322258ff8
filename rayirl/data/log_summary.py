"""What is known of a long log once all of its pieces have been read."""

import hashlib
import re
from collections.abc import Iterable, Iterator

import numpy as np

from rayirl.data.demos.demonstrations import Demonstrations, check_size
from rayirl.errors import InputError

BOUNDARIES = "name the column that marks them: `columns: {episode: NAME}`, or `{done: NAME}`"
MORE = " Later parts of the log have more of these."


class LogSummary:
    def __init__(self) -> None:
        self.digest, self.steps, self.episodes = hashlib.sha256(), 0, 0
        self.rewards: tuple[float, float] | None = None
        """The lowest and the highest, if the log has any."""
        self._notes: dict[str, str] = {}

    def of(self, pieces: Iterable[Demonstrations]) -> Iterator[Demonstrations]:
        """Yield the pieces, and add each to the summary. Refuses a log of one episode."""
        for piece in pieces:
            if self.steps and (piece.reward is None) != (self.rewards is None):
                raise InputError(f"{piece.origin}: only some of the files have rewards.")
            self.steps, self.episodes = self.steps + len(piece), self.episodes + len(piece.lengths)
            check_size(piece.origin, self.steps)
            for values in piece.columns().values():
                self.digest.update(np.ascontiguousarray(values).data)
            if piece.reward is not None:
                rewards = np.r_[piece.reward, self.rewards or ()]
                self.rewards = float(rewards.min()), float(rewards.max())
            self._add_notes(piece.reading_notes + piece.action_notes)
            yield piece
        if self.episodes == 1:
            raise InputError(
                f"{piece.origin} has no episode boundaries, so it is one episode. If it has "
                f"several, {BOUNDARIES}. If the process never ends, number its days as episodes."
            )

    @property
    def notes(self) -> list[str]:
        return list(self._notes.values())

    def _add_notes(self, notes: Iterable[str]) -> None:
        """Keep one of the notes that differ only in their counts, which are those of a piece."""
        for note in notes:
            if (wording := re.sub(r"\d[\d,]*", "", note)) not in self._notes:
                self._notes[wording] = note
            elif wording != note and not self._notes[wording].endswith(MORE):
                self._notes[wording] += MORE
