"""Writes a query's rows to a file, without passing them through Python."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from cityflow_assets.core.query import Connection, Query, literal, quoted

FORMULA = r"^(?:\s*[=+\-@]|[\t\r])"
"""Text that a spreadsheet would run as a formula. An apostrophe in front prevents that."""
NEGATIVE_NUMBER = r"-\d+(\.\d+)?"
NUMBER_TYPE = re.compile(r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|DECIMAL\(\d+,\d+\)|FLOAT|DOUBLE")
OTHER_PLAIN_TYPE = re.compile(r"BOOLEAN|DATE|TIME[A-Z_ ]*")
FLOATS, MAY_HOLD_FLOATS = ("FLOAT", "DOUBLE"), re.compile("FLOAT|DOUBLE|JSON|VARIANT")
STRING_OR_NOT_FINITE = re.compile(rb'("(?:[^"\\]|\\.)*+")|NaN|-?Infinity')


def write_csv(db: Connection, rows: Query, path: Path) -> None:
    """A CSV file that is safe to open in a spreadsheet: text stays text, and negative numbers stay numbers."""

    def cell(name: str, kind: str) -> str:
        if NUMBER_TYPE.fullmatch(kind) or OTHER_PLAIN_TYPE.fullmatch(kind):
            return quoted(name)
        text = f"{quoted(name)}::varchar"
        is_formula = f"regexp_matches({text}, '{FORMULA}') and not regexp_full_match({text}, '{NEGATIVE_NUMBER}')"
        # The cheap test of the first character comes first, so that few values need the regular expressions.
        return f"if(ascii({text}) <= ascii('@') and {is_formula}, '''' || {text}, {text})"

    copy(db, _converted(db, rows, cell, lambda name: re.sub(f"(?={FORMULA})", "'", name)), path, "format csv, header")


def write_json(db: Connection, rows: Query, path: Path) -> None:
    """An array of objects. Decimals keep every digit; NaN and infinity, which JSON lacks, become null."""

    def cell(name: str, kind: str) -> str:
        return f"if(isfinite({quoted(name)}), {quoted(name)}, null)" if kind in FLOATS else quoted(name)

    write = partial(copy, db, _converted(db, rows, cell), options="format json, array true, compression none")
    if not any(kind not in FLOATS and MAY_HOLD_FLOATS.search(kind) for kind in column_types(db, rows).values()):
        write(path)
        return
    # Those in lists, structs and maps are mended in the text, which has a line for each row.
    with TemporaryDirectory(prefix="cityflow-") as folder, path.open("wb") as file:
        write(unmended := Path(folder) / "rows")
        with unmended.open("rb") as lines:
            file.writelines(map(_with_finite_numbers, lines))


def _with_finite_numbers(line: bytes) -> bytes:
    if b"NaN" not in line and b"Infinity" not in line:
        return line
    return STRING_OR_NOT_FINITE.sub(lambda found: found[1] or b"null", line)


def write_parquet(db: Connection, rows: Query, path: Path) -> None:
    """DuckDB would write a HUGEINT, which is what a sum of whole numbers is, as an inexact DOUBLE."""

    def cell(name: str, kind: str) -> str:
        return f"{quoted(name)}::decimal(38, 0)" if kind == "HUGEINT" else quoted(name)

    copy(db, _converted(db, rows, cell), path, "format parquet, compression zstd")


def decimal_places(kind: str) -> int:
    return int(match[1]) if (match := re.fullmatch(r"DECIMAL\(\d+, ?(\d+)\)", kind)) else 0


def column_types(db: Connection, rows: Query) -> dict[str, str]:
    """A repeated name gets a number, as in `total_1`."""
    columns = Query("select * from exported limit 0", exported=rows).run(db).description
    return {name: str(kind) for name, kind, *_ in columns}


def copy(db: Connection, rows: Query, path: Path, options: str = "format parquet") -> None:
    rows.run(db, inside=f"copy ({{}}) to {path_literal(path)} ({options}, use_tmp_file false)")


def path_literal(path: Path) -> str:
    """ATTACH takes no bound values, nor does a statement with a PIVOT in it."""
    return literal(str(path.absolute()))


def _converted(
    db: Connection, rows: Query, cell: Callable[[str, str], str], heading: Callable[[str], str] = str
) -> Query:
    cells = (f"{cell(name, kind)} as {quoted(heading(name))}" for name, kind in column_types(db, rows).items())
    return Query(f"select {', '.join(cells)} from exported", exported=rows)
