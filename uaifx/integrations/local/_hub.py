"""Resumable downloads from the Hugging Face hub. Blocking: runs in the worker.

huggingface_hub is no help here: each of its downloads gets a fresh temporary file, so it starts
from zero after Ctrl-C and strands gigabytes after a kill.
"""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import attrs
import httpx
import msgspec

from uaifx.wire._transport._proxy import BAD_PROXY, proxy_for

from ._types import LocalModelError

_PAUSES_WITHOUT_PROGRESS = (0, 1, 3)
_STALL_SECONDS = 120
_MAX_LISTING_BYTES = 8 * 2**20


@attrs.frozen
class RemoteFile:
    url: str
    size: int
    sha256: str | None
    version: str
    """Changes with the content, so that a download never resumes into a different file."""


class _Listed(msgspec.Struct):
    rfilename: str


class _Listing(msgspec.Struct):
    siblings: list[_Listed]


class _ByProxyRule(httpx.BaseTransport):
    """Routes each request, a redirect too, as all our traffic is routed. httpx's rule differs."""

    def __init__(self) -> None:
        self._by_proxy: dict[str | None, httpx.HTTPTransport] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        try:
            if (proxy := proxy_for(str(request.url))) not in self._by_proxy:
                self._by_proxy[proxy] = httpx.HTTPTransport(proxy=proxy)
        except (ValueError, ImportError, httpx.InvalidURL):  # their messages may hold a password
            raise LocalModelError(BAD_PROXY) from None
        response = self._by_proxy[proxy].handle_request(request)
        if not response.is_success:  # httpx would read such a body whole, and none is of use
            response.close()
            response.stream = httpx.ByteStream(b"")
            response.is_closed = False
        # None was asked for, and a few bytes of it could unpack to gigabytes.
        response.headers.pop("Content-Encoding", None)
        return response

    def close(self) -> None:
        for transport in self._by_proxy.values():
            transport.close()


@contextmanager
def connect(repo: str) -> Iterator[httpx.Client]:
    """A client whose failures leave the block as `LocalModelError`."""
    endpoint = os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
    headers = {"Accept-Encoding": "identity"}  # sizes and ranges must count the file's own bytes
    if token := os.environ.get("HF_TOKEN", "").strip():
        if not re.fullmatch(r"[!-~]+", token):
            raise LocalModelError("HF_TOKEN is not a valid token. Correct or unset it.")
        headers["Authorization"] = f"Bearer {token}"  # httpx drops it on a redirect to the CDN
    try:
        with httpx.Client(
            base_url=endpoint,
            headers=headers,
            follow_redirects=True,
            timeout=httpx.Timeout(_STALL_SECONDS, connect=15),
            transport=_ByProxyRule(),
        ) as client:
            yield client
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        advice = {
            401: "Check the name; a private or gated model needs HF_TOKEN.",
            403: "Check that you have access to it and that HF_TOKEN is set.",
            404: "Check the repository and file name.",
        }.get(status, "Try again later.")
        raise LocalModelError(f"The hub answered HTTP {status} for {repo}. {advice}") from None
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise LocalModelError(
            f"Cannot download {repo}: {str(error).rstrip('.') or type(error).__name__}. "
            "Check your connection (and HF_ENDPOINT, if set) and run again to resume."
        ) from None


def list_files(client: httpx.Client, repo: str) -> list[str]:
    body = bytearray()
    with client.stream("GET", f"/api/models/{repo}") as response:
        for chunk in response.raise_for_status().iter_bytes():
            body += chunk
            if len(body) > _MAX_LISTING_BYTES:
                raise LocalModelError(f"{repo} lists too many files. Use {repo}/FILE.")
    try:
        return [one.rfilename for one in msgspec.json.decode(body, type=_Listing).siblings]
    except (msgspec.DecodeError, RecursionError):
        raise _not_the_hub() from None


def describe(client: httpx.Client, repo: str, revision: str, file: str) -> RemoteFile:
    """Learn a file's size and checksum without fetching it, and pin `revision` to its commit."""
    response = client.head(f"/{repo}/resolve/{revision}/{file}", follow_redirects=False)
    # A large file is described by the hub's redirect to its CDN; other redirects are followed.
    for _ in range(client.max_redirects):
        if response.next_request is None or "X-Linked-Size" in response.headers:
            break
        response = client.send(response.next_request, follow_redirects=False)
    if response.is_error:
        response.raise_for_status()
    headers = response.headers
    size = headers.get("X-Linked-Size") or headers.get("Content-Length", "")
    etag = (headers.get("X-Linked-ETag") or headers.get("ETag", "")).removeprefix("W/").strip('"')
    if not re.fullmatch(r"\d{1,15}", size) or "text/html" in headers.get("Content-Type", ""):
        raise _not_the_hub()
    commit = headers.get("X-Repo-Commit", revision)
    return RemoteFile(
        url=f"/{repo}/resolve/{commit}/{file}",
        size=int(size),
        sha256=etag if re.fullmatch(r"[0-9a-f]{64}", etag) else None,
        version=hashlib.sha256(f"{file} {etag or commit} {size}".encode()).hexdigest()[:16],
    )


def bytes_on_disk(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def download(
    client: httpx.Client, remote: RemoteFile, path: Path, on_write: Callable[[], None]
) -> None:
    """Append to `path` until it is whole, reconnecting for as long as that gains ground."""
    pauses = iter(_PAUSES_WITHOUT_PROGRESS)
    furthest = bytes_on_disk(path)
    path.touch()
    while bytes_on_disk(path) < remote.size:
        try:
            _append(client, remote, path, on_write)
        except httpx.TransportError:
            if bytes_on_disk(path) > furthest:
                furthest, pauses = bytes_on_disk(path), iter(_PAUSES_WITHOUT_PROGRESS)
            if (pause := next(pauses, None)) is None:
                raise
            time.sleep(pause)
    if not _is_intact(remote, path):
        path.unlink()
        raise LocalModelError("The download was damaged and has been discarded. Run again.")


def _append(
    client: httpx.Client, remote: RemoteFile, path: Path, on_write: Callable[[], None]
) -> None:
    offset = bytes_on_disk(path)
    headers = {"Range": f"bytes={offset}-"} if offset else {}
    with client.stream("GET", remote.url, headers=headers) as response:
        response.raise_for_status()
        resumed = response.status_code == httpx.codes.PARTIAL_CONTENT
        with path.open("ab" if resumed else "wb") as file:
            for chunk in response.iter_bytes():
                file.write(chunk)
                file.flush()
                on_write()
                if file.tell() > remote.size:
                    return
    if bytes_on_disk(path) < remote.size:
        raise httpx.ReadError("the connection closed early")


def _is_intact(remote: RemoteFile, path: Path) -> bool:
    if bytes_on_disk(path) != remote.size:
        return False
    with path.open("rb") as file:
        return not remote.sha256 or hashlib.file_digest(file, "sha256").hexdigest() == remote.sha256


def _not_the_hub() -> LocalModelError:
    return LocalModelError(
        "The answer did not come from a Hugging Face hub. "
        "Check for a network login page, a proxy or a wrong HF_ENDPOINT."
    )
