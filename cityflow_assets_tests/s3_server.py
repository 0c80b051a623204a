"""A real S3 server on loopback, for tests. Import the `s3` fixture into a test module to use it."""

import logging
import os
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from uuid import uuid4

import pytest


@dataclass(frozen=True)
class S3:
    endpoint: str
    bucket: str
    access_key: str = "test-access-key"
    secret_key: str = "test-secret-key"
    region: str = "us-east-1"

    def filesystem(self):
        from pyarrow.fs import S3FileSystem

        keys = {"access_key": self.access_key, "secret_key": self.secret_key}
        return S3FileSystem(endpoint_override=self.endpoint, region=self.region, allow_bucket_creation=True, **keys)


@cache
def s3_application():
    """moto's for S3 alone, since finding a request's service takes as long as answering it."""
    from moto.server import create_backend_app

    return create_backend_app("s3")


@contextmanager
def serving(application, tls=None):
    """Yields the address."""
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, application, threaded=True, ssl_context=tls)
    threading.Thread(target=server.serve_forever, args=[0.05]).start()
    try:
        yield f"http{'s' * bool(tls)}://127.0.0.1:{server.port}"
    finally:
        server.shutdown()


@pytest.fixture
def s3():
    """The server, with an empty bucket of its own."""
    # Never undone, since the AWS SDK would otherwise ask a cloud's metadata address for its region.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    with serving(s3_application()) as endpoint:
        store = S3(endpoint, f"bucket-{uuid4().hex}")
        store.filesystem().create_dir(store.bucket)
        yield store
