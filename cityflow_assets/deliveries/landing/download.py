"""Fetch a file over HTTP so that it lands whole and verified, or not at all."""

import time
from collections.abc import Callable
from http import HTTPStatus
from itertools import chain
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import requests

from cityflow_assets.core.errors import BadData, CityFlowError, NotPublished, Unreachable

CONNECT_TIMEOUT_SECONDS = 10.0
READ_TIMEOUT_SECONDS = 60.0
FIRST_BACKOFF_SECONDS = 1.0
ATTEMPTS = 5
MAX_BYTES = 4 * 2**30  # Several times TLC's largest Parquet month.
CHUNK_BYTES = 2**20
CAUSES = {
    requests.exceptions.SSLError: "no secure connection could be made",
    requests.Timeout: "the server did not answer in time",
    requests.ConnectionError: "the connection failed",
    requests.RequestException: "the answer was cut short or garbled",
}

Progress = Callable[[int, int | None], None]
Version = tuple[int | None, str]
"""A file's size and ETag, as far as the server tells them."""
T = TypeVar("T")


def download(
    url: str, target: Path, verify: Callable[[Path], None], progress: Progress, *, patient: bool = True
) -> Version:
    """Save `url` as `target`, which no other process may be downloading to.

    `verify` sees the whole file under a temporary name and raises BadData to refuse it.
    `progress` gets the bytes so far and the total, if known; a new attempt starts again from 0.
    With `patient=False` it makes one attempt only, for a file that a run can do without.
    """
    partial = target.with_name(f".{target.name}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            version = _with_retries(url, lambda: _fetch(url, partial, progress), patient)
            verify(partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    except BadData as error:
        cause = str(error).replace(partial.name, target.name)
        raise BadData(f"The download of {_without_secrets(url)} was discarded: {cause}") from None
    except OSError as error:
        raise CityFlowError(f"Cannot save {target}: {error.strerror or error}.") from None
    return version


def has_changed(url: str, known: Version) -> bool:
    """Whether the server now has another version of the file. It makes one attempt, with a short time-out."""
    offered = _with_retries(url, lambda: _version(_request("HEAD", url, CONNECT_TIMEOUT_SECONDS)), patient=False)
    return any(old and new and old != new for old, new in zip(known, offered, strict=True))


def exists(url: str) -> bool:
    """Whether the server offers `url`. Raises Transient when it cannot be asked."""
    try:
        return _with_retries(url, lambda: _request("HEAD", url, READ_TIMEOUT_SECONDS).ok)
    except NotPublished:
        return False


def _request(method: str, url: str, read_seconds: float) -> requests.Response:
    timeout, headers = (CONNECT_TIMEOUT_SECONDS, read_seconds), {"Accept-Encoding": "identity"}
    response = requests.request(method, url, headers=headers, timeout=timeout, stream=method == "GET")
    if response.status_code != HTTPStatus.OK:
        response.close()
        raise requests.HTTPError(response=response)
    return response


def _version(response: requests.Response) -> Version:
    length = response.headers.get("Content-Length", "")
    size = int(length) if length.isdecimal() and "Content-Encoding" not in response.headers else None
    return size, response.headers.get("ETag", "")


def _fetch(url: str, path: Path, progress: Progress) -> Version:
    with _request("GET", url, READ_TIMEOUT_SECONDS) as response, path.open("wb") as file:
        total, etag = _version(response)
        for chunk in chain([b""], response.iter_content(CHUNK_BYTES)):
            if max(total or 0, file.tell() + len(chunk)) > MAX_BYTES:
                raise BadData(f"it is larger than the limit of {MAX_BYTES:,} bytes.")
            file.write(chunk)
            progress(file.tell(), total)
        if total not in (None, file.tell()):
            raise requests.exceptions.ChunkedEncodingError
        return file.tell(), etag


def _with_retries(url: str, attempt: Callable[[], T], patient: bool = True) -> T:
    attempts = 0
    while True:
        try:
            return attempt()
        except requests.RequestException as error:
            most_attempts, failure = _diagnose(url, error)
        attempts += 1
        if not patient or attempts >= most_attempts:
            # Raised outside the except block, so no traceback chains to requests' errors, which quote the URL.
            raise failure
        time.sleep(FIRST_BACKOFF_SECONDS * 2 ** (attempts - 1))


def _diagnose(url: str, error: requests.RequestException) -> tuple[int, CityFlowError]:
    """How many attempts to make after this error, and what to tell the user after the last."""
    if isinstance(error, ValueError):
        return 1, CityFlowError("The download address is not a valid http:// or https:// URL.")
    cause = next(cause for kind, cause in CAUSES.items() if isinstance(error, kind))
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        answer, cause = f"The server answered {status} for {_without_secrets(url)}", f"the server answered {status}"
        if status in (403, 404):
            return 2, NotPublished(f"{answer}: it may not be published yet, or the server is throttling.")
        if status < 500 and status not in (408, 429):
            return 1, CityFlowError(f"{answer}.")
    return ATTEMPTS, Unreachable(f"Cannot fetch {_without_secrets(url)} after {ATTEMPTS} attempts: {cause}.")


def _without_secrets(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
