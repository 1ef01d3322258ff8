"""Errors that carry a message for the user."""

import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

Key = tuple[str | int, ...]


class InputError(ValueError):
    """Bad input. The message gives the cause and the fix; `key` is the setting at fault."""

    def __init__(self, message: str, key: Key = ()) -> None:
        message = redact(message)
        super().__init__(f"{dotted(key)}: {message}" if key else message)
        self.message, self.key = message, key

    def under(self, *parents: str | int) -> "InputError":
        """Return this error with `parents` put before its key."""
        return InputError(self.message, (*parents, *self.key))


class Damaged(InputError):
    """A stored file is corrupted."""


class StorageError(InputError):
    """A disk or an object store is full, unreachable or denies access."""


class Halted(RuntimeError):
    """A sweep lost its storage, or its Ray did not start. It can be resumed."""


class EnvError(RuntimeError):
    """An env raised an exception, or returned something that training cannot use."""


class Stalled(EnvError):
    """A call to an env did not return in time."""


class ResultWarning(UserWarning):
    """A result may be unreliable. Commands print it as a note."""


class RankingWarning(ResultWarning):
    """The choice of a sweep's best trial may be unreliable."""


@contextmanager
def under(*parents: str | int) -> Iterator[None]:
    """Put `parents` before the key of any InputError raised in the block."""
    try:
        yield
    except InputError as error:
        raise error.under(*parents) from None


def warn(message: str) -> None:
    """Issue a ResultWarning."""
    warnings.warn(message, ResultWarning, stacklevel=2)


def redact(text: str) -> str:
    """Return `text` without the logins and tokens of any URI in it."""
    text = re.sub(r"(?<=://)(?<!ssh://)([^/\s]*@|[^/\s:@]*:(?!\d+/)[^\s@]*@)", "", text)
    return re.sub(r"(?i)([?&]\w*(?:token|password|secret|key|sig)\w*=)[^&\s'\")]+", r"\1...", text)


def dotted(key: Key) -> str:
    """Return a key as text, such as `params.hidden.0`."""
    return ".".join(map(str, key))


def suggest(word: object, known: Iterable[str], most: int = 24) -> str:
    """Return a sentence that suggests the known word nearest to `word`.

    If none is near, it lists all known words, or is empty if there are more than `most`.
    """
    by_lower = {name.lower(): name for name in known}
    if near := get_close_matches(str(word).lower()[:200], by_lower, n=1):
        return f"Did you mean '{by_lower[near[0]]}'?"
    return f"Choose from: {', '.join(by_lower.values())}." if 0 < len(by_lower) <= most else ""


def describe(error: BaseException) -> str:
    """Return an error's type and message as one string."""
    return f"{type(error).__name__}: {error}".removesuffix(": ")
