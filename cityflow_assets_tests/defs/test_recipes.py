import json
from uuid import UUID

import pyarrow.parquet as pq
import pytest

from cityflow_assets_tests.s3_server import s3  # noqa: F401
from cityflow_assets_tests.support import cityflow, query

pytestmark = pytest.mark.usefixtures("unpublished")


@pytest.fixture
def recipes(tmp_path):
    for name in ("2024-01-01/soup", "2024-01-01/other soup", "2024-01-03/soup"):
        path = tmp_path / "recipes" / f"{name}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"recipe_name": "Soup", "ingredients": [" a ", name], "instructions": "\n boil \n"}))
    return tmp_path / "recipes"


def chunks():
    return query("from validated.recipe_chunks order by all")


def test_two_stripped_chunks_with_ids_that_never_change(recipes, home, tmp_path, monkeypatch):
    cityflow("run", "recipes", recipes)
    first = chunks()
    assert [row[-2:] for row in sorted(first[-2:], key=lambda row: row[-2])] == [
        ("ingredients", "a\n2024-01-03/soup"),
        ("instructions", "boil"),
    ]
    assert (len({row[2] for row in first}), len({row[3] for row in first})) == (3, 6)
    assert {UUID(each).version for row in first for each in row[2:4]} == {3}
    cityflow("run", "recipes", "--full-refresh")
    saved = {path.name: pq.read_table(path).num_rows for path in (home / "published/recipe_chunks").iterdir()}
    assert saved == {"2024-01-01.parquet": 4, "2024-01-03.parquet": 2}

    monkeypatch.setenv("CITYFLOW_HOME", str(tmp_path / "other"))
    cityflow("run", "recipes", *recipes.glob("*/*.json"))
    assert chunks() == first


def test_a_day_that_loses_its_chunks_loses_them_in_parquet_too(recipes, home):
    cityflow("run", "recipes", recipes)
    (recipes / "2024-01-03/soup.json").write_text("[]")
    cityflow("run", "recipes", recipes, "--allow-empty")
    assert pq.read_table(home / "published/recipe_chunks/2024-01-03.parquet").num_rows == 0


def test_a_failed_upload_stays_stale_until_it_is_done(recipes, s3, home, monkeypatch):  # noqa: F811
    location = {"LOCATION": "s3://later/chunks", "ENDPOINT": s3.endpoint}
    for name, text in (location | {"ACCESS_KEY_ID": s3.access_key, "SECRET_ACCESS_KEY": s3.secret_key}).items():
        monkeypatch.setenv(f"CITYFLOW_RECIPES__{name}", text)
    output = cityflow("run", "recipes", recipes, exit_code=1)
    assert "Cannot save s3://later/chunks/2024-01-01.parquet" in output

    s3.filesystem().create_dir("later")
    output += cityflow("run", "recipes")
    saved = pq.read_table("later/chunks", filesystem=s3.filesystem())
    assert sorted(tuple(row.values()) for row in saved.to_pylist()) == chunks()
    stored = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
    assert s3.secret_key.encode() not in stored + output.encode()
