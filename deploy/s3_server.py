"""moto's S3 server on a loopback port, for trying a cluster out. It keeps its objects only while it runs."""

import sys
import threading
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

from moto.server import create_backend_app
from werkzeug.serving import run_simple

s3, one_at_a_time = create_backend_app("s3"), threading.Lock()


def app(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
    # S3 tests and writes a conditional PUT in one step, which commits rely on. moto takes two.
    with one_at_a_time if "HTTP_IF_NONE_MATCH" in environ else nullcontext():
        return s3(environ, start_response)


if __name__ == "__main__":
    run_simple("127.0.0.1", int(sys.argv[1]), app, threaded=True)
