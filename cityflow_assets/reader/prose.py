"""Lists and objects as text for people to read, such as a recipe's ingredients."""

import ast
import json
from contextlib import suppress
from typing import Any

from cityflow_assets.reader.table import cell_text

LEADING_KEYS = ("quantity", "qty", "amount", "measure", "unit")
NUMBERING_KEYS = ("step", "number", "position", "order")


def as_prose(text: str) -> str:
    """A list or an object, as JSON or Python writes it, becomes a line for each entry. Other text stays."""
    if text.startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return _lines(parse(text)).encode(errors="replace").decode()
    return text


def _lines(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(filter(None, map(_entry, value)))
    if isinstance(value, dict):
        # The keys are kept: {"flour": "2 cups"} becomes "flour: 2 cups".
        return "\n".join(f"{key}:{_space_before(part)}{_entry(part)}" for key, part in value.items())
    return cell_text(value).strip()


def _entry(value: Any) -> str:
    """{"name": "leek", "quantity": 2} is "2 leek"."""
    if not isinstance(value, dict):
        return _lines(value)
    parts = {str(key).lower(): part for key, part in value.items() if _is_content(str(key).lower(), part)}
    leading = [key for key in LEADING_KEYS if key in parts]
    # "original" holds the whole line. So does "text", unless there is a quantity: then it may be only the name.
    if whole := parts.get("original") or (not leading and parts.get("text")):
        return _entry(whole)
    ordered = [parts[key] for key in dict.fromkeys([*leading, *parts])]
    return "".join(_space_before(part) + _entry(part) for part in ordered).strip()


def _is_content(key: str, part: Any) -> bool:
    is_numbering = key in NUMBERING_KEYS and str(part).isdigit()
    return not (
        part in (None, "") or isinstance(part, bool) or key in ("id", "url", "image") or is_numbering or "@" in key
    )


def _space_before(part: Any) -> str:
    return "\n" if isinstance(part, list) else " "
