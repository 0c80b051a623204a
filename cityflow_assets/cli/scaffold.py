"""Drafts a source's `defs.yaml` from a file, and tries it on that file before writing it."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml

from cityflow_assets.core.days import FIRST_DAY, today
from cityflow_assets.core.errors import CityFlowError, Mistake
from cityflow_assets.core.settings import Settings
from cityflow_assets.defs.registry import load_graph
from cityflow_assets.deliveries.rows.parsing import layout_of
from cityflow_assets.deliveries.rows.spec import SourceSpec
from cityflow_assets.graph.sources import LANDED_AT, PROBLEM, REASON, TRACE, table_names
from cityflow_assets.reader.header import UNNAMED
from cityflow_assets.reader.inference import InferredColumn, column_names, free_name, require_readable, snake_case
from cityflow_assets.reader.kinds import Survey, survey_columns
from cityflow_assets.reader.layout import Field, OpenLayout, header_key, listed
from cityflow_assets.reader.stage import stage

RESERVED = {*(column.name for column in (*TRACE, LANDED_AT, PROBLEM, REASON)), "file_index"}
"""The columns that a source adds to its tables, or to its rows on their way there."""
# What the end of a column's name says about it.
DATE_NAME = re.compile(r"(.*_)?(date|day|time|timestamp|datetime|ts|at)(_ms|_utc)?")
ID_NAME = re.compile(r"(.*_)?(id|uuid|key|no|nr|number|ref|reference)")
CODE_NAME = re.compile(rf"{ID_NAME.pattern}|.*(code|phone)|(.*_)?(zip|postal|plz|fips|sku|ean|upc|gtin|isbn|account)")
COUNT_NAME = re.compile(r"(.*_)?(count|year|quarter|month|week|day|hour|age|rank)")
SCOPE_NAME = re.compile(r"(.*_)?(store|shop|branch|outlet|location|site|till|account)(_(id|name|no|number|code))?")
MOST_SCOPES = 100
NEXT_STEPS = """\
  # What to add next; docs/your-own-source.md has the rest.
  # {key:<29} # What identifies a row within its day, so that a correction replaces it.
  # {scope:<29} # Whose rows a file has, such as the store, so that it replaces no others.
  # totals: [COLUMN]              # Sums that are recorded and reconciled with each load.
  # rules:                        # A row is rejected for the first condition that is true.
  #   negative amount: COLUMN < 0
"""


def write_source(
    settings: Settings, name: str, file: Path, reading: Mapping[str, Any], date: str | None, *, undated: bool
) -> list[str]:
    """Returns what to tell the user."""
    target = settings.folders.for_new_sources / name / "defs.yaml"
    _require_free(settings, name, target)
    attributes: dict[str, Any] = {"name": name, **reading}
    with TemporaryDirectory(prefix="cityflow-") as folder:
        rows = Path(folder, "rows.parquet")
        try:
            columns, notes = _tried_columns(file, OpenLayout(**reading, totals_rows="skip"), date, attributes, rows)
        except Mistake:
            # A label such as Total may be a value like any other.
            columns, notes = _tried_columns(file, OpenLayout(**reading, totals_rows="keep"), date, attributes, rows)
        chosen = None if undated else _date_column(columns, date)
        if chosen and (outside := _rows_without_day(_values(rows, chosen.name))):
            notes.append(f"In {outside:,} of the rows, {chosen.name} is not a day from {FIRST_DAY} through today.")
            notes[-1] += " They will be rejected." if date else " So it is not taken as the date."
            chosen = chosen if date else None
        suggested = _suggestions([each.name for each in columns], rows)
    if suggested:
        notes.append(f"So that later files correct the right rows, consider adding {' and '.join(suggested.values())}.")
    if chosen:
        attributes["date"] = chosen.name
    else:
        notes.append("It has no date, so all the rows of a file go under one day.")
    if any(each.name == "day" and not (each == chosen and each.type == "DATE") for each in columns):
        attributes["day"] = free_name("filed_day", [each.name for each in columns])
    target.parent.mkdir(parents=True, exist_ok=True)
    with target.open("x", encoding="utf-8") as stream:
        stream.write(_yaml(attributes, columns))
        stream.write(NEXT_STEPS.format_map({"key": "key: [COLUMN]", "scope": "scope: COLUMN"} | suggested))
    if not settings.lake.shared_landing:
        settings.landing(name).mkdir(parents=True, exist_ok=True)
        notes.append(f"Later files can go into {settings.landing(name)}.")
    return [f"Wrote {target} with {len(columns)} column{'s' * (len(columns) > 1)}.", *notes]


def _require_free(settings: Settings, name: str, target: Path) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise CityFlowError(f"{name!r} must be a name in snake_case, such as meter_readings.")
    if target.exists():
        raise CityFlowError(f"{target} exists already; edit it, or choose another name.")
    taken = {"models", "lookups", *Settings.model_fields}
    graph = load_graph(settings)
    taken |= {*graph.pipelines, *graph.mistakes_by_pipeline}
    if name in taken or graph.tables.keys() & table_names(SourceSpec.model_construct(name=name)):
        raise CityFlowError(f"The name {name} is already taken; choose another.")


def _tried_columns(
    file: Path, layout: OpenLayout, date: str | None, attributes: dict[str, Any], rows: Path
) -> tuple[list[InferredColumn], list[str]]:
    """The columns and notes on them. The file's rows, read as the source will read them, are left in `rows`."""

    def is_named_as_date(header: str) -> bool:
        return date in (header, *column_names([header])) or bool(DATE_NAME.fullmatch(snake_case(header)))

    surveys = survey_columns(file, layout, is_named_as_date)
    if len({currency for each in surveys.values() if each.readings for currency in each.currencies}) == 1:
        attributes["one_currency"] = True
    names = column_names(surveys)
    columns, notes = [], []
    for name, (header, survey) in zip(names, surveys.items(), strict=True):
        if UNNAMED.fullmatch(header) or not header_key(header):
            notes.append(f"{name} is left out, as its header has no letter or digit.")
            continue
        if name in RESERVED:
            notes.append(f"{header} is named {(name := free_name(f'{name}_in_file', names))}, as its name is in use.")
        columns.append(InferredColumn(name, header, _with_room(name, survey)))
    # First, so that a doubt is reported with this command's options as the remedy.
    stage(file, replace(layout, fields=[Field(name, kind, header=header) for name, header, kind in columns]), rows)
    spec = SourceSpec.model_validate(yaml.safe_load(_yaml(attributes, columns))["attributes"])
    staged = stage(file, replace(layout_of(spec), settings_place="", columns_place=""), rows)
    if missing := [each.header for each in columns if each.name not in staged.found]:
        raise CityFlowError(f"A source cannot find {listed(missing)} in {file.name}; give each a header of its own.")
    require_readable(rows, file)
    if count := staged.skipped_totals:
        notes.append(f"{count:,} totals row{'s' * (count > 1)} will be left out.")
    return columns, notes


def _with_room(name: str, survey: Survey) -> str:
    """Later files may have cents, more digits, or a code that starts with a zero."""
    kind = survey.type
    if kind == "BIGINT" and CODE_NAME.fullmatch(name):
        return "VARCHAR"
    if kind == "BIGINT" and not COUNT_NAME.fullmatch(name):
        kind = "DECIMAL(18,0)"
    if not kind.startswith("DECIMAL"):
        return kind
    digits, places = map(int, re.findall(r"\d+", kind))
    if digits > 18:
        return kind
    return "DECIMAL(18,4)" if places <= 2 and survey.whole_digits <= 12 else f"DECIMAL(38,{max(9, places + 2)})"


def _date_column(columns: Sequence[InferredColumn], wanted: str | None) -> InferredColumn | None:
    dates = [each for each in columns if each.type in ("DATE", "TIMESTAMP")]
    names = ", ".join(each.name for each in dates)
    if wanted and not (dates := [each for each in dates if wanted in (each.name, each.header)]):
        raise CityFlowError(f"{wanted} is not a column of dates; the file has {names or 'none'}.")
    if len(dates) > 1:
        raise CityFlowError(
            f"Several columns have dates: {names}. Say which gives a row its day with --date COLUMN, or give --no-date."
        )
    return dates[0] if dates else None


def _values(rows: Path, column: str) -> pa.ChunkedArray:
    with rows.open("rb") as stream:
        return pq.read_table(stream, columns=[column])[column]


def _rows_without_day(moments: pa.ChunkedArray) -> int:
    days = moments.cast(pa.date32(), safe=False)
    return len(days) - len(days.filter(pc.and_(pc.greater_equal(days, FIRST_DAY), pc.less_equal(days, today()))))


def _suggestions(names: Sequence[str], rows: Path) -> dict[str, str]:
    """By attribute, its line. They stay comments, since one file cannot show that they hold for all."""
    named = filter(SCOPE_NAME.fullmatch, names)
    scope = next((name for name in named if pc.count_distinct(_values(rows, name)).as_py() <= MOST_SCOPES), None)
    lines: dict[str, str] = {}
    for name in filter(ID_NAME.fullmatch, names):
        # A row's number starts anew in each export, so it is no key.
        may_be_key = name != scope and not name.startswith(("row", "line"))
        if may_be_key and pc.count_distinct(values := _values(rows, name)).as_py() == len(values):
            lines.setdefault("key", f"key: {_one_line([scope, name] if scope else [name])}")
    return lines | ({"scope": f"scope: {scope}"} if scope else {})


def _yaml(attributes: Mapping[str, Any], columns: Sequence[InferredColumn]) -> str:
    whole = {"type": "cityflow_assets.components.FileSource", "attributes": attributes}
    lines = [yaml.safe_dump(whole, sort_keys=False, allow_unicode=True) + "  columns:"]
    for name, header, kind in columns:
        aliases = {"aliases": [" ".join(header.split())]} if header_key(header) != header_key(name) else {}
        lines.append(f"    - {_one_line({'name': name, 'type': kind} | aliases)}")
    return "\n".join([*lines, "", ""])


def _one_line(value: object) -> str:
    return yaml.safe_dump(value, default_flow_style=True, sort_keys=False, allow_unicode=True, width=inf).strip()
