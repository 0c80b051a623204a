"""A real S3 server on loopback, for tests. Import the `s3` fixture into a test module to use it."""

import logging
import os
from dataclasses import dataclass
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


@pytest.fixture
def s3():
    """The server, with an empty bucket of its own."""
    # Never undone, since the AWS SDK would otherwise ask a cloud's metadata address for its region.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    try:
        store = S3(f"http://127.0.0.1:{server.get_host_and_port()[1]}", f"bucket-{uuid4().hex}")
        store.filesystem().create_dir(store.bucket)
        yield store
    finally:
        server.stop()
