"""Users' YAML, read so that a mistake in it can be given with its line."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from cityflow_assets.core.errors import Mistake, Place

M = TypeVar("M", bound=BaseModel)
LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def text_of(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except UnicodeError:
        raise Mistake(Place(file), "It must be saved as UTF-8.") from None
    except OSError as error:
        raise Mistake(Place(file), f"It cannot be read: {error.strerror}.") from None


def suggestion(word: str, choices: Iterable[str]) -> str:
    return "".join(f" Did you mean {each}?" for each in get_close_matches(word, list(choices), 1))


class Document:
    """A YAML text, or a part of one."""

    def __init__(self, node: yaml.Node | None, start: Place) -> None:
        """`start` is where the whole text starts."""
        self.node, self._start = node, start

    @classmethod
    def parse(cls, text: str, start: Place) -> "Document":
        try:
            return cls(yaml.compose(text, LOADER), start)
        except yaml.YAMLError as error:
            raise _invalid(error, start) from None

    @classmethod
    def read(cls, file: Path) -> "Document":
        return cls.parse(text_of(file), Place(file, 1))

    @property
    def place(self) -> Place:
        if not self.node:
            return self._start
        # The text of a block starts on the line after its `|`.
        return self._start.below(self.node.start_mark.line + (getattr(self.node, "style", "") in ("|", ">")))

    def at(self, *path: str | int) -> "Document":
        """The part under these keys and positions, or else the nearest around it."""
        node = self.node
        for step in path:
            if isinstance(node, yaml.MappingNode):
                node = next((value for key, value in node.value if key.value == step), node)
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int) and step < len(node.value):
                node = node.value[step]
        return Document(node, self._start)

    def value(self) -> Any:
        try:
            return LOADER("").construct_document(self.node) if self.node else {}
        except (yaml.YAMLError, ValueError) as error:
            raise _invalid(error, self._start) from None

    def texts(self) -> Any:
        """The value, with each scalar but null as it is written."""
        node = self.node
        if isinstance(node, yaml.MappingNode):
            return {key.value: Document(value, self._start).texts() for key, value in node.value}
        if isinstance(node, yaml.SequenceNode):
            return [Document(each, self._start).texts() for each in node.value]
        return None if not node or node.tag.endswith(":null") else node.value

    def as_model(self, model: type[M]) -> M:
        value = self.value()
        try:
            return model.model_validate(value)
        except ValidationError as invalid:
            # A misspelt attribute explains a missing one.
            error = min(invalid.errors(), key=lambda each: each["type"] != "extra_forbidden")
        *path, last = error["loc"] or ("",)
        subject = _subject(value, path)
        if error["type"] == "extra_forbidden":
            schema = model.model_json_schema()
            names = (
                name for each in (schema, *schema.get("$defs", {}).values()) for name in each.get("properties", ())
            )
            hint = ' Put a type with a comma in quotes, as in "DECIMAL(18,2)".' * str(last).endswith(")")
            message = f"{subject} has no attribute {last}.{hint or suggestion(str(last), set(names) - {last})}"
        elif error["type"] == "missing":
            message = f"{subject} needs the attribute {last}."
        else:
            attribute = next(
                (each for each in reversed(error["loc"]) if isinstance(each, str) and each.isidentifier()), ""
            )
            expected = "Input should be a name in snake_case" if "[a-z]" in error["msg"] else error["msg"]
            message = f"{subject} has a wrong {attribute or 'form'}. {expected}."
        raise Mistake(self.at(*error["loc"]).place, message)


def _subject(value: Any, path: list[Any]) -> str:
    """`The column amount` for the entry named amount under `columns`."""
    subject, kind = "It", ""
    for step in path:
        try:
            value = value[step]
        except (LookupError, TypeError):
            break
        if isinstance(step, str):
            kind = step.removesuffix("s")
        elif isinstance(value, dict):
            subject = f"The {kind} {value.get('name') or f'number {step + 1}'}"
    return subject


def _invalid(error: Exception, start: Place) -> Mistake:
    mark = getattr(error, "problem_mark", None)
    problem = " ".join(str(getattr(error, "problem", error)).split())
    return Mistake(start.below(mark.line if mark else 0), f"It is not valid YAML: {problem}.")
