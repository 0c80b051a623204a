"""How a file source turns one file into rows."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.query import Query, parquet_rows, quoted
from cityflow_assets.core.settings import Settings
from cityflow_assets.core.tables import Table
from cityflow_assets.deliveries.landing.folder import LandedFile
from cityflow_assets.deliveries.rows.keys import has_whole_key, key_of
from cityflow_assets.deliveries.rows.parsing import Parsed, derived, layout_of, read, transformed
from cityflow_assets.deliveries.rows.references import PythonIn
from cityflow_assets.deliveries.rows.spec import SourceSpec
from cityflow_assets.deliveries.rows.validation import last_of_each_key
from cityflow_assets.reader.layout import Layout

READER_VERSION = "4"
"""Raise it when the same file would give other rows."""


class FileRows:
    def __init__(self, spec: SourceSpec, folder: Path, table: Table) -> None:
        self.spec, self.table = spec, table
        self.transform = PythonIn(folder, spec.transform) if spec.transform else None
        self.code = digest(READER_VERSION, self.transform.version if self.transform else "", str(spec.date))
        if spec.source and not (subclass := PythonIn(folder, spec.source)).is_shipped:
            self.code = digest(self.code, subclass.version)
        if spec.key_spans_days:
            # Which row of a key a file keeps depends on the key, the rules and the version.
            key = key_of(spec), has_whole_key(spec), str(spec.key_spans_rows)
            self.code = digest(self.code, *key, *spec.rules.values(), *filter(None, [spec.version]))
        self.row_day = f"{quoted(spec.date) if spec.date else 'null'}::date"
        self._last_layout: tuple[Settings | None, Layout] = None, layout_of(spec)
        if not self.transform and not spec.source and any(column.computed for column in spec.columns):
            raise CityFlowError("A computed column needs a transform.")

    def layout(self, settings: Settings) -> Layout:
        """Making one takes as long as reading a small file."""
        made_for, layout = self._last_layout
        if made_for is not settings:
            self._last_layout = settings, (layout := layout_of(self.spec, settings))
        return layout

    def version(self, settings: Settings) -> str:
        """Changes whenever `parse` may give other rows for the same file."""
        types = (each.type + " optional" * each.optional for each in self.spec.columns)
        return digest(self.code, repr(self.layout(settings)), *types)

    def parse(self, file: LandedFile, settings: Settings) -> Parsed:
        computed_date = any(each.computed and each.name == self.spec.date for each in self.spec.columns)
        parsed = read(file, self.layout(settings), None if computed_date else self.spec.date)
        if not self.transform:
            return parsed
        rows = partial(transformed, parsed.path, file.name, self.spec, self.transform)
        path = derived(file, self.spec, self.version(settings), rows)
        return replace(parsed, path=path, dated=parsed.dated or computed_date)

    def rows_of(self, file: LandedFile, settings: Settings) -> Parsed:
        """The parsed file. With `key_spans_days`, the rows that give way to a later one have that as their problem."""
        parsed, spec = self.parse(file, settings), self.spec
        if not spec.key_spans_days:
            return parsed
        file_rows = parquet_rows(parsed.path)
        day = "" if spec.day == spec.date else f"{self.row_day} as {quoted(spec.day)},"
        as_raw = f"select *, {day} $source_file as source_file, null::timestamp as landed_at from file_rows"
        rows = partial(
            last_of_each_key, spec, self.table, file_rows, Query(as_raw, file_rows=file_rows, source_file=file.name)
        )
        version = digest(self.code, self.version(settings))
        return replace(parsed, path=derived(file, spec, version, rows, "last_of_key"))
