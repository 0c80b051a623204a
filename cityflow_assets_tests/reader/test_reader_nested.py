"""JSON with envelopes and nested values, and recipes as people publish them."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from cityflow_assets.core.errors import BadData
from cityflow_assets.reader import json_items
from cityflow_assets_tests.reader.shipped import staged_rows, written

EVENT = {"user": "a", "date": "2024-03-01"}


def read(folder, pipeline, *items, **settings):
    return staged_rows(written(folder / "a.json", *items), pipeline, **settings)[1]


@pytest.mark.parametrize(
    ("document", "count"),
    [
        ({"data": [EVENT, EVENT], "next": None, "date": "2024-04-01", "links": [{"rel": "next"}]}, 2),
        ({"response": {"page": [EVENT]}}, 1),
        ({"x1": EVENT, "x2": EVENT}, 2),
        ({"data": [], "next": None}, 0),
        (EVENT | {"items": [{"sku": 1}, {"sku": 2}]}, 1),
    ],
)
def test_the_rows_of_a_lone_object(tmp_path, document, count):
    assert read(tmp_path, "events", document) == ["2024-03-01|a"] * count


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([{"old": [EVENT], "new": [EVENT]}], "rows in 'old' or in 'new'"),
        ([{"user": "admin", "data": [EVENT]}], "rows in 'data' or in the outer object"),
        ([{"error": "denied", "details": []}], "no column for user_id; its columns are 'error', 'details'"),
        ([{"data": [{"who": "a"}]}], "its columns are 'who'"),
        ([{"user": {"mail": "a"}}] * 2, "its columns are 'user.mail'"),
        ([{"user": "a", "meta": {"seen": "2024-03-01 15:00"}}] * 2, 'Set date = "meta.seen" under'),
        ([EVENT | {"timestamp": "2024-03-05T12:00:00Z"}], "'date' and 'timestamp' could each be event_date"),
    ],
)
def test_what_is_refused(tmp_path, items, message):
    with pytest.raises(BadData, match=message):
        read(tmp_path, "events", *items)


@pytest.mark.parametrize("batch_items", [1, 10])
def test_objects_may_name_a_field_in_different_ways(tmp_path, monkeypatch, batch_items):
    monkeypatch.setattr(json_items, "BATCH_ITEMS", batch_items)
    items = [{"other": 1}, EVENT, {"user": {"id": 7}, "timestamp": 1709348400}, {"userId": "c", "date": "2024-03-01"}]
    assert read(tmp_path, "events", *items) == ["", "2024-03-01|a", "2024-03-01|7", "2024-03-01|c"]


def test_a_dotted_path_names_a_nested_field(tmp_path):
    item = {"actor": {"login": "a"}, "meta": {"seen": "2024-03-01"}}
    assert read(tmp_path, "events", item, columns={"user_id": "actor.login", "date": "meta.seen"}) == ["2024-03-01|a"]


LEEKS = [{"id": 4, "name": "leeks", "quantity": 2}, {"name": "oil", "unit": "tbsp", "amount": 1.5, "note": None}]
STEPS = [{"step": 1, "text": "Chop."}, {"step": 2, "text": "Fry."}]
SOUP = "Soup|2 leeks\n1.5 tbsp oil|Chop.\nFry."


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        ({"title": "Soup", "ingredients": LEEKS, "directions": STEPS}, SOUP),
        ({"name": "Soup", "ingredients": ["2 leeks", "1.5 tbsp oil"], "steps": ["Chop.", " Fry. "]}, SOUP),
        (
            {
                "name": "Soup",
                "recipeIngredient": ["2 leeks"],
                "recipeInstructions": [{"@type": "HowToSection", "name": "Base", "itemListElement": STEPS}],
            },
            "Soup|2 leeks|Base\nChop.\nFry.",
        ),
        (
            {"name": "Soup", "ingredients": {"leeks": 2, "To serve": ["bread"]}, "method": "[Optional] Fry."},
            "Soup|leeks: 2\nTo serve:\nbread|[Optional] Fry.",
        ),
    ],
)
def test_recipes_become_readable_text(tmp_path, recipe, expected):
    assert read(tmp_path, "recipes", recipe) == [expected]


def test_lists_in_csv_and_parquet_too(tmp_path):
    lines = ("title;ingredients;steps", """Soup;["2 leeks", "1.5 tbsp oil"];['Chop.', 'Fry.']""")
    assert staged_rows(written(tmp_path / "a.csv", *lines), "recipes")[1] == [SOUP]
    pq.write_table(pa.table({"title": ["Soup"], "ingredients": [LEEKS[:1]], "steps": [STEPS]}), tmp_path / "a.parquet")
    assert staged_rows(tmp_path / "a.parquet", "recipes")[1] == ["Soup|2 leeks|Chop.\nFry."]
