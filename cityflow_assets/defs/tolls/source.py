"""An archive of three headerless files, which are joined on their row id."""

from collections.abc import Mapping
from dataclasses import replace

from cityflow_assets.core.errors import BadData
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.query import Query, literal_path
from cityflow_assets.core.settings import Settings
from cityflow_assets.deliveries.landing.folder import LandedFile
from cityflow_assets.deliveries.rows.parsing import Parsed, derived
from cityflow_assets.deliveries.rows.source import LandedRows

_VEHICLE = ("row_id", "passed_at", "vehicle_number", "vehicle_type", "axle_count")
PAYMENT_SPANS = {
    "row_id": (0, 6),
    "passed_at": (7, 31),
    "vehicle_number": (32, 42),
    "plaza_id": (42, 47),
    "plaza_code": (48, 57),
    "payment_code": (58, 61),
    "vehicle_code": (62, 80),
}
MEMBERS: dict[str, Mapping[str, tuple[int, int] | None]] = {
    "vehicle-data.csv": dict.fromkeys((*_VEHICLE, "vehicle_code")),
    "tollplaza-data.tsv": dict.fromkeys((*_VEHICLE, "plaza_id", "plaza_code")),
    "payment-data.txt": PAYMENT_SPANS,
}
ARCHIVES = (".tgz", ".tar.gz", ".tar", ".zip")


class TollArchives(LandedRows):
    def version(self, settings: Settings) -> str:
        return digest(super().version(settings), repr(MEMBERS), Query.from_file(__file__, "passages").sql)

    def parse(self, file: LandedFile, settings: Settings) -> Parsed:
        if not file.name.lower().endswith(ARCHIVES):
            raise BadData(f"{file.name} is not a tar or zip archive of {', '.join(MEMBERS)}.")
        return Parsed(derived(file, self.spec, self.version(settings), lambda _: self._passages(file, settings)))

    def _passages(self, file: LandedFile, settings: Settings) -> Query:
        whole = self.layout(settings)
        declared = {field.name: field for field in whole.fields}
        paths = []
        for member, spans in MEMBERS.items():
            fields = [replace(declared[name], span=span) for name, span in spans.items()]
            layout = replace(whole, fields=fields, header=False, member=member)
            paths.append(literal_path(file.staged(layout, member)[0]))
        lines = Query(
            "select *, file_index + 1 as file_number"
            " from read_parquet($paths, union_by_name = true, hive_partitioning = false)",
            paths=paths,
        )
        values = [name for name in declared if name != "row_id"]
        return Query.from_file(__file__, "passages", file_lines=lines, value_columns=values, file_names=list(MEMBERS))
