"""Reads a lake as other engines do: with deltalake and Polars, and nothing of CityFlow's."""

import os
from pathlib import Path

import pytest

deltalake = pytest.importorskip("deltalake", reason="the lake extra is not installed")
pl = pytest.importorskip("polars")


def place(name):
    url = os.environ["CITYFLOW_LAKE__URL"]
    if not url.startswith("s3://"):
        return str(Path(os.environ["CITYFLOW_HOME"], url, name)), None
    return f"{url}/{name}", {
        "aws_endpoint_url": os.environ["CITYFLOW_LAKE__ENDPOINT"],
        "aws_access_key_id": os.environ["CITYFLOW_LAKE__ACCESS_KEY_ID"],
        "aws_secret_access_key": os.environ["CITYFLOW_LAKE__SECRET_ACCESS_KEY"],
        "aws_region": "us-east-1",
        "aws_allow_http": "true",
    }


def delta_table(name, folder="tables/"):
    uri, options = place(folder + name)
    return deltalake.DeltaTable(uri, storage_options=options)


def by_deltalake(name, columns=None):
    return pl.from_arrow(delta_table(name).to_pyarrow_dataset().to_table(columns)).lazy()


def by_polars(name, columns=None):
    uri, options = place(f"tables/{name}")
    rows = pl.scan_delta(uri, storage_options=options, credential_provider=None)
    return rows.select(columns) if columns else rows


READERS = (by_deltalake, by_polars)


def rows(name, *columns):
    """Those that both readers find, in order."""
    first, second = (
        sorted(read(name, list(columns) or None).drop("partition_month", strict=False).collect().rows(), key=repr)
        for read in READERS
    )
    assert first == second
    return first
