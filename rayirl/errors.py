"""Errors that carry a message for the user."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

Key = tuple[str | int, ...]


class InputError(ValueError):
    """Bad input. The message names the cause and the way out; `key` is the setting at fault."""

    def __init__(self, message: str, key: Key = ()) -> None:
        message = redact(message)
        super().__init__(f"{dotted(key)}: {message}" if key else message)
        self.message, self.key = message, key

    def under(self, *parents: str | int) -> "InputError":
        return InputError(self.message, (*parents, *self.key))


class Damaged(InputError):
    """A stored file is not as it was written."""


class StorageError(InputError):
    """A disk or a store is full, out of reach or forbidden."""


class Halted(RuntimeError):
    """A sweep lost its storage, or its Ray did not start. It can be resumed."""


class EnvError(RuntimeError):
    """An env gave something that nothing can learn from."""


class Stalled(EnvError):
    """A call to an env did not return in time."""


class ResultWarning(UserWarning):
    """A result is open to doubt. Commands print it as a note."""


class RankingWarning(ResultWarning):
    """The choice of a sweep's best trial is open to doubt."""


@contextmanager
def under(*parents: str | int) -> Iterator[None]:
    """Put any InputError down to a setting."""
    try:
        yield
    except InputError as error:
        raise error.under(*parents) from None


def warn(message: str) -> None:
    warnings.warn(message, ResultWarning, stacklevel=2)


def redact(text: str) -> str:
    """`text` without the logins and tokens of any URI in it."""
    text = re.sub(r"(?<=://)(?<!ssh://)([^/\s]*@|[^/\s:@]*:(?!\d+/)[^\s@]*@)", "", text)
    return re.sub(r"(?i)([?&]\w*(?:token|password|secret|key|sig)\w*=)[^&\s'\")]+", r"\1...", text)


def dotted(key: Key) -> str:
    return ".".join(map(str, key))


def suggest(word: object, known: Iterable[str], most: int = 24) -> str:
    """A sentence with the nearest known word, or else all of them where they are few."""
    by_lower = {name.lower(): name for name in known}
    if near := get_close_matches(str(word).lower()[:200], by_lower, n=1):
        return f"Did you mean '{by_lower[near[0]]}'?"
    return f"Choose from: {', '.join(by_lower.values())}." if 0 < len(by_lower) <= most else ""


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
