"""Writes a query's rows to a file, without passing them through Python."""

import re
from pathlib import Path

from cityflow_assets.warehouse.query import Connection, Query, quoted

FORMULA = r"^(?:\s*[=+\-@]|[\t\r])"
"""What a spreadsheet would run. An apostrophe in front keeps it text."""
NUMBER = r"-\d+(\.\d+)?"
NEVER_TEXT = re.compile(r"U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER|DECIMAL.*|FLOAT|DOUBLE|BOOLEAN|DATE|TIME.*|INTERVAL")


def write_csv(db: Connection, rows: Query, path: Path) -> None:
    """A CSV file that is safe to open in a spreadsheet: text stays text, and negative numbers stay numbers."""
    columns = rows.run(db, inside="describe ({})").fetchall()
    cells = ", ".join(
        f"{_cell(quoted(name), kind)} as {quoted(re.sub(f'(?={FORMULA})', chr(39), name))}"
        for name, kind, *_ in columns
    )
    _copy(db, Query(f"select {cells} from exported", exported=rows), path, "format csv, header")


def _cell(column: str, kind: str) -> str:
    if NEVER_TEXT.fullmatch(kind):
        return column
    text = f"{column}::varchar"
    is_formula = f"regexp_matches({text}, '{FORMULA}') and not regexp_full_match({text}, '{NUMBER}')"
    return f"if({is_formula}, '''' || {text}, {text})"


def _copy(db: Connection, rows: Query, path: Path, options: str) -> None:
    rows.given(export_path=str(path)).run(db, inside=f"copy ({{}}) to $export_path ({options}, use_tmp_file false)")
