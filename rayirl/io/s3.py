"""S3 paths over `pyarrow.fs`, with the part of the `pathlib.Path` interface that sweeps use."""

import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cache, wraps
from pathlib import Path
from typing import Any, Self, TypeVar, cast
from urllib.parse import parse_qsl, unquote

from rayirl.errors import InputError

OPTIONS = ("endpoint_override", "scheme", "region")
_URI = re.compile(r"s3://([^:/@]+:[^/]*@|[^:/@]+:[^@]*@)?([\w.-]+)(/[^?]*)?(?:\?(.*))?", re.I)
OUTAGE_SECONDS, MAX_READS = 20, 5

Request = TypeVar("Request", bound=Callable[..., Any])
_retry_seconds = ContextVar("retry_seconds", default=0)


@contextmanager
def retrying_outages() -> Iterator[None]:
    """Within the block, this thread retries a failed S3 request for up to `OUTAGE_SECONDS`."""
    token = _retry_seconds.set(OUTAGE_SECONDS)
    try:
        yield
    finally:
        _retry_seconds.reset(token)


def _retried(request: Request) -> Request:
    """Decorate an S3 request so that it is retried within `retrying_outages`."""

    @wraps(request)
    def retry(*arguments: Any) -> Any:
        deadline = time.monotonic() + _retry_seconds.get()
        while True:
            try:
                return request(*arguments)
            except OSError as error:
                if isinstance(error, FileNotFoundError) or time.monotonic() >= deadline:
                    raise
                time.sleep(1)

    return cast(Request, retry)


@dataclass(frozen=True, order=True)
class S3Path:
    """An object or a prefix in an S3 bucket, with the options and credentials of its URI."""

    key: str
    """The bucket, and the path within it."""
    query: str = ""
    login: str = field(default="", repr=False)
    """The URI's `KEY:SECRET@`, if any. `str` and `repr` leave it out."""

    @classmethod
    def parse(cls, uri: str) -> Self:
        """Parse `s3://[KEY:SECRET@]bucket/path[?options]`, or raise an InputError."""
        found = _URI.fullmatch(uri)
        if not found or {".", ".."} & set((found[3] or "").split("/")):
            raise InputError(f"'{uri}' is neither a folder nor a URI such as s3://bucket/runs.")
        login, bucket, path, query = found.groups("")
        if unknown := dict(parse_qsl(query)).keys() - set(OPTIONS):
            raise InputError(f"an s3:// URI takes {', '.join(OPTIONS)}; not '{min(unknown)}'.")
        if dict(parse_qsl(query)).get("scheme", "https") not in ("http", "https"):
            raise InputError("the scheme of an s3:// URI is http or https.")
        return cls("/".join([bucket, *filter(None, path.split("/"))]), query, login)

    def __str__(self) -> str:
        return f"s3://{self.key}?{self.query}" if self.query else f"s3://{self.key}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return replace(self, key=self.key.rpartition("/")[0] or self.key)

    @property
    def bucket(self) -> Self:
        return replace(self, key=self.key.partition("/")[0])

    @property
    def store(self) -> Any:
        """The `pyarrow.fs.S3FileSystem` for this path's bucket."""
        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        return _filesystem(self.bucket, endpoint)

    def exists(self) -> bool:
        return self._kind() != "NotFound"

    def is_file(self) -> bool:
        return self._kind() == "File"

    def is_dir(self) -> bool:
        return self._kind() == "Directory"

    @_retried
    def iterdir(self) -> list[Self]:
        from pyarrow.fs import FileSelector

        entries = self.store.get_file_info(FileSelector(self.key, allow_not_found=True))
        return [self / each.base_name for each in entries if each.base_name not in ("", ".", "..")]

    @_retried
    def read_bytes(self, start: int = 0) -> bytes:
        """Read the object from the byte `start` on, even while it is being replaced.

        pyarrow asks for the size and then for that many bytes, and the object may change in
        between. So a read is repeated unless the size is still the same after it.
        """
        content = None
        for _ in range(MAX_READS):
            with self.store.open_input_file(self.key) as file:
                file.seek(min(start, file.size()))
                if content is not None and len(content) == file.size() - file.tell():
                    return content
                try:
                    content = bytes(file.read())
                except OSError as error:
                    content, failure = None, error
        if content is None:
            raise failure
        return content

    @_retried
    def upload(self, source: Path) -> None:
        """Upload a local file to this path. The object appears atomically."""
        content = source.read_bytes()
        with self.store.open_output_stream(self.key, compression=None) as file:
            file.write(content)

    @_retried
    def _kind(self) -> str:
        return str(self.store.get_file_info(self.key).type.name)


@cache
def _filesystem(bucket: S3Path, endpoint: str | None) -> Any:
    """Return an S3FileSystem set up as `FileSystem.from_uri` would, but with short timeouts."""
    from pyarrow import fs

    options = dict(parse_qsl(bucket.query))
    if endpoint := options.get("endpoint_override", endpoint):
        options["endpoint_override"] = endpoint
    if not options.get("region"):
        named = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
        options["region"] = named or "us-east-1"
        if not endpoint:  # The bucket may be in another region than this machine.
            with suppress(*[OSError] if named else []):
                options["region"] = fs.resolve_s3_region(bucket.key)
    if bucket.login:
        options["access_key"], options["secret_key"] = map(unquote, bucket.login[:-1].split(":", 1))
    return fs.S3FileSystem(
        **options,
        connect_timeout=3,
        request_timeout=10,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=2),
        allow_delayed_open=True,
    )
