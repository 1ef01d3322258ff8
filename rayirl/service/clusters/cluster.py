"""Driving a Ray cluster directly, from one of its nodes."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from rayirl.errors import InputError, describe
from rayirl.service.embedded_ray import QUIET, starting_ray
from rayirl.service.privacy import NO_USAGE_REPORTS, environment

CONNECT_SECONDS = 4
TOKEN_HELP = "Set RAY_AUTH_TOKEN to the cluster's token, or RAY_AUTH_MODE=disabled if it has none."


def is_jobs_address(address: str) -> bool:
    return address.startswith(("http://", "https://"))


@contextmanager
def joined(address: str, runtime_env: dict[str, Any] | None) -> Iterator[None]:
    """Connect this process to a cluster for the block. `address` is `auto` or HOST:PORT."""
    if "://" in address:
        raise InputError(
            f"--address takes the head's HOST:PORT or `auto` here, not {address}. From outside "
            "the cluster, use `rayirl submit FILE --address http://HOST:8265`."
        )
    with environment(NO_USAGE_REPORTS):
        import ray

        try:
            with starting_ray():
                _check_head(ray._private.services.canonicalize_bootstrap_address_or_die(address))
                ray.init(address, runtime_env=runtime_env, **QUIET)
        except ray.exceptions.AuthenticationError:
            raise InputError(f"the token for {address} is missing or wrong. {TOKEN_HELP}") from None
        except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise InputError(
                f"cannot join a Ray cluster at {address} ({describe(error)[:300]}). Give its "
                "head's HOST:PORT (usually 6379) from one of its nodes, or use `rayirl submit`."
            ) from None
        try:
            yield
        finally:
            ray.shutdown()


def _check_head(address: str) -> None:
    """Raise unless a head node answers at `address` and accepts our token.

    Ray itself would retry a wrong address or token for minutes.
    """
    import grpc
    from ray._private.authentication import http_token_authentication
    from ray.exceptions import AuthenticationError

    parts = urlsplit(f"//{address}")
    socket.create_connection((parts.hostname, parts.port or 0), CONNECT_SECONDS).close()
    headers = http_token_authentication.get_auth_headers_if_auth_enabled({})
    token = [(name.lower(), value) for name, value in headers.items()]
    if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
        return
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            call = channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetClusterId")
            call(b"", timeout=CONNECT_SECONDS, metadata=token)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.UNAUTHENTICATED:
                raise AuthenticationError("") from None
            raise ConnectionError("what answers there is not the head of a cluster") from None
