"""Works out a file's columns and reads all its rows. The reader is imported only when a file must be read."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from cityflow_assets.core.errors import Mistake, Place
from cityflow_assets.reader.layout import NOT_COUNTED, OpenLayout

SPELLED_OUT = str.maketrans(
    {"%": " percent ", "#": " number ", "ß": "ss", "ø": "o", "Ø": "O", "æ": "ae", "Æ": "Ae", "ł": "l", "Ł": "L"}
)


class InferredColumn(NamedTuple):
    name: str
    header: str
    type: str


def infer_columns(path: Path, layout: OpenLayout) -> list[InferredColumn]:
    """Raises `BadData`. A type says nothing on whether a date order or decimal mark is in doubt: staging does."""
    from cityflow_assets.reader.kinds import survey_columns

    surveys = survey_columns(path, layout)
    named = zip(column_names(surveys), surveys, strict=True)
    return [InferredColumn(name, header, surveys[header].type) for name, header in named]


def snake_case(text: str) -> str:
    """Empty if the text has no Latin letter or digit."""
    letters = unicodedata.normalize("NFKD", text.translate(SPELLED_OUT))
    plain = "".join(char for char in letters if not unicodedata.combining(char))
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", plain)
    return "_".join(re.findall(r"[a-z0-9]+", words.lower()))


def column_names(headers: Iterable[str]) -> list[str]:
    """A header that is already such a name keeps it."""
    headers = list(headers)
    names: list[str] = []
    for position, header in enumerate(headers, 1):
        name = snake_case(header) or str(position)
        name = name if name[0].isalpha() else f"column_{name}"
        names.append(free_name(name, set(headers) - {header} | set(names)))
    return names


def free_name(name: str, taken: Collection[str]) -> str:
    candidates = (name, *(f"{name}_{number}" for number in range(2, len(taken) + 2)))
    return next(each for each in candidates if each not in taken)


def require_readable(rows: Path, file: Path) -> None:
    """Refuses the staged rows of a file if any has a value that could not be read."""
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

    with rows.open("rb") as stream:
        trace = pq.read_table(stream, columns=["source_member", "source_line", "problem"])
    if not (unreadable := trace.filter(pc.invert(pc.starts_with(trace["problem"], NOT_COUNTED)))):
        return
    member, line, problem = unreadable.slice(0, 1).to_pylist()[0].values()
    more = f" {len(unreadable):,} rows cannot be read." * (len(unreadable) > 1)
    if member or {".json", ".parquet"} & set(map(str.lower, file.suffixes)):
        raise Mistake(Place(file), f"{f'{member}, line' if member else 'Item'} {line}: {problem}.{more}")
    raise Mistake(Place(file, line), f"{problem}.{more}")
