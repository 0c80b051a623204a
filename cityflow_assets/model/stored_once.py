"""A raw table and its validated table, which a store may keep as one set of rows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from cityflow_assets.model.query import Query, quoted

if TYPE_CHECKING:
    from cityflow_assets.model.tables import Column, Table


@dataclass(frozen=True, eq=False)
class StoredOnce:
    """The validated rows are the raw rows that are not rejected, extended and then cleaned."""

    raw: Table
    rejected: Table
    validated: Table
    extended: Query
    """Adds to the raw rows the columns that only validated rows have. They are stored along with the raw row."""
    cleaned: Query
    """Changes values of `extended_rows`. It has no parameters, since it is part of a view."""

    @property
    def added_columns(self) -> list[Column]:
        return [each for each in self.validated.columns if each.name not in self.raw.column_names]

    @property
    def validated_rows(self) -> Query:
        """For a store that keeps them in a table of their own."""
        key = ", ".join(map(quoted, self.raw.key))
        return Query(
            f"select {self.validated.column_list} from cleaned_rows anti join {self.rejected.alias} using ({key})",
            cleaned_rows=self.cleaned.given(extended_rows=self.extended),
        )
