"""Reads the CREATE MACRO statements of a user's files. DuckDB makes and expands them; this only finds their parts."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import duckdb

from cityflow_assets.core.documents import text_of
from cityflow_assets.core.errors import Mistake, Place, first_line
from cityflow_assets.core.query import MACROS, parser
from cityflow_assets.core.sql_tree import Macro, Macros, Sql, functions, macros_of, require_no_jinja

CREATE = re.compile(
    r"create\s+(or\s+replace\s+)?(temp(orary)?\s+)?(macro|function)\s+(if\s+not\s+exists\s+)?(\w+)\s*\("
)
SIGNATURE = re.compile(r"(?:^|,)\s*\(\s*\)\s*as\s+(table\b)?")
"""Of each overload, in an outline."""
TOKEN = re.compile(rb"\w+|.", re.DOTALL)


def read_macros(files: Iterable[Path]) -> tuple[Macros, list[Mistake]]:
    """With the mistakes that belong to no one macro."""
    macros, mistakes, definitions = dict[str, Macro](), list[Mistake](), dict[str, tuple[bytes, str]]()
    for file in files:
        try:
            require_no_jinja(text := text_of(file), Place(file, 1))
        except Mistake as mistake:
            mistakes.append(mistake)
            continue
        for statement, outline, place in _statements(text.encode(), Place(file, 1)):
            if not (head := CREATE.match(outline)):
                mistakes.append(Mistake(place, "Each statement must read CREATE MACRO name(parameters) AS ..."))
            elif (name := head[6]) in macros:
                macros[name].mistake = Mistake(place, f"The macro {name} is also defined in {macros[name].place}.")
            elif name in functions() or name in MACROS:
                mistakes.append(Mistake(place, f"{name} is one of DuckDB's or CityFlow's functions; rename the macro."))
            else:
                macros[name] = Macro(name, "create or replace temp macro " + statement[head.start(6) :].decode(), place)
                definitions[name] = statement, outline
    # A body may call a macro of any file, so all names have to be known first.
    for macro in macros.values():
        try:
            _read_bodies(macro, *definitions[macro.name], macros)
        except Mistake as mistake:
            macro.mistake = mistake
    return macros, mistakes


def statements_for(text: str, macros: Macros) -> list[str]:
    """They make the macros that a text calls. It is only searched, since it may be a PIVOT or a DESCRIBE."""
    called = [macros[name] for name in re.findall(r"(\w+)\s*\(", text.lower()) if name in macros]
    needed = dict.fromkeys([*macros_of(body for each in called for body in each.bodies), *called])
    for mistake in filter(None, (each.mistake for each in needed)):
        raise mistake
    return [each.statement for each in needed]


def _statements(text: bytes, start: Place) -> Iterator[tuple[bytes, str, Place]]:
    """Each with its outline, which is as long: in lower case, and blank for comments and inside brackets."""
    outline, depth = bytearray(b" " * len(text)), 0
    for position, kind in duckdb.tokenize(text.decode()):
        if kind != duckdb.token_type.comment and (found := TOKEN.match(text, position)):
            token = found[0].lower() if found[0].isascii() else b"?"
            depth = 0 if token == b";" else depth - (token in b")]}")
            if not depth:
                outline[position : position + len(token)] = token
            depth += token in b"([{"
    for found in re.finditer(rb"[^;\s][^;]*", outline):
        yield text[found.start() : found.end()], found[0].decode(), start.below(text.count(b"\n", 0, found.start()))


def _read_bodies(macro: Macro, statement: bytes, outline: str, macros: Macros) -> None:
    start = outline.index("(")
    signatures = list(SIGNATURE.finditer(outline[start:]))
    macro.is_table = bool(signatures and signatures[0][1])
    # In a table's SELECT, `, (a) as b` is a column.
    signatures = [each for each in signatures if bool(each[1]) == macro.is_table]
    for signature, following in zip(signatures, [*signatures[1:], None], strict=False):
        first, last = start + signature.end(), start + following.start() if following else None
        body = "select " * (not macro.is_table) + statement[first:last].decode()
        macro.bodies.append(sql := Sql(body, macro.place.below(statement.count(b"\n", 0, first)), macros))
        for name, node in (each for each in sql.references if "." not in each.name):
            raise Mistake(sql.place_of(node["query_location"]), f"A macro must name {name} with its schema.")
    try:
        parser().extract_statements(macro.statement)
    except duckdb.Error as error:
        raise Mistake(macro.place, f"The macro {macro.name} is not valid SQL: {first_line(error)}") from None
