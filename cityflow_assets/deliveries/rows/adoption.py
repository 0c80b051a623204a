"""Rebuilds a missing journal from the raw table: each stored file becomes a delivery, and no figure changes.

The journal is missing in a data folder of format 1, and after the landing folder has been deleted.
"""

import shlex
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cityflow_assets.core.errors import BadData
from cityflow_assets.core.ledger import Ledger
from cityflow_assets.core.query import Connection, Query, quoted
from cityflow_assets.core.settings.deliveries import DeliveryRules
from cityflow_assets.core.source import Declared
from cityflow_assets.deliveries.events import Extent, Placed, Pruned, Replaced, Verdict
from cityflow_assets.deliveries.journal import FORMAT_1_VERSIONS
from cityflow_assets.deliveries.judge import Judge
from cityflow_assets.deliveries.messages import counted, describe_names
from cityflow_assets.deliveries.rows.case import Case
from cityflow_assets.deliveries.rows.filing import Stamp
from cityflow_assets.deliveries.rows.keys import has_whole_key, key_of
from cityflow_assets.deliveries.rows.row_values import RowValues, sql
from cityflow_assets.deliveries.standing import Delivery


class Adoption:
    def __init__(self, judge: Judge, values: RowValues, rules: DeliveryRules) -> None:
        self.judge, self.journal, self.values, self.rules = judge, judge.journal, values, rules
        self.holdings, self.table = values.holdings, values.holdings.source.table

    def adopt(self) -> None:
        journal = self.journal
        if pruned := set(self.judge.stored.ledger.pruned(self.table)) - journal.pruned_days.keys():
            journal.append(Pruned((), dict.fromkeys(sorted(pruned), ())))
        with self.judge.stored.raw_rows() as db:
            if not (db and (stored := self._stored_deliveries(db))):
                return
            updates = self._updates(db, [each for each, _ in stored]) if self.values.spec.key else {}
        for delivery, extent in stored:
            replaced, path = updates.get(delivery.number, Replaced()), self._whole_file(delivery, extent)
            delivery = delivery if path else replace(delivery, digest="")
            verdict = Verdict("update" if replaced.rows else "addition", extent, (), replaced, "warehouse")
            journal.record(delivery, replace(verdict, remark=self._remark_on_new_rules(delivery, verdict, path)))
            if path:
                journal.append(Placed(delivery.name, delivery.number))
        for file in journal.landing.listing(FORMAT_1_VERSIONS)[0]:
            journal.offer(file.digest, file.path)
            delivery = journal.draft(file.name.split("/", 2)[-1], file.digest)
            with suppress(BadData):
                verdict = self.judge.verdict(delivery, Declared())
                if verdict.reading == "addition" and (rows := verdict.extent.row_count):
                    remark = f"was replaced by a file of its name, and its {counted(rows, 'row')} may be missing."
                    remark += self._to_choose(file.path, "addition|mistake")
                    journal.record(delivery, Verdict("mistake", decided_by="warehouse", remark=remark))

    def _stored_deliveries(self, db: Connection) -> list[tuple[Delivery, Extent]]:
        table, day = self.table, quoted(str(self.table.day))
        digests = {
            (slot.part, stamp.landed_at): stamp.digest
            for slot, entry in Ledger.read(db, [table]).entries(table).items()
            if entry.row_count
            for stamp in Stamp.parse(entry.inputs.source)
        }
        stored = f"select landed_at, source_file, count(*), min({day}), max({day}) from {table.sql_name}"
        return [
            (Delivery(number, name, digests.get((name, landed_at), ""), landed_at, first), Extent(rows, first, last))
            for number, (landed_at, name, rows, first, last) in enumerate(
                db.execute(f"{stored} group by all order by all").fetchall(), start=1
            )
        ]

    def _updates(self, db: Connection, deliveries: list[Delivery]) -> dict[int, Replaced]:
        """Format 1 rejected a row when a later file had its key. That is an update, here by the later file's number."""
        spec, table = self.values.spec, self.table
        keyed = Query(
            f"select {quoted(spec.day)} as key_day, {key_of(spec)} as key_values,"
            f" {has_whole_key(spec)} as has_whole_key,"
            f" landed_at, source_file, source_member, source_line, source_row from {table.sql_name}"
        )
        rejected = Query(
            f"select {quoted(spec.day)} as key_day, source_file, source_row, reason"
            f" from validated.{quoted(f'rejected_{table.short_name}')}"
        )
        names, times = [each.name for each in deliveries], [each.landed_at for each in deliveries]
        lines = sql("superseded_by", keyed=keyed, rejected=rejected, names=names, times=times)
        lines.run(db, inside="create or replace temp table superseded as ({})")
        found = {}
        for number, rows in db.execute("select replacer, histogram(delivery) from superseded group by all").fetchall():
            own = Query("select distinct delivery, member, line from superseded where replacer = $n", n=number)
            found[number] = Replaced(rows, self.values.listed(db, own))
        return found

    def _whole_file(self, delivery: Delivery, extent: Extent) -> Path | None:
        """The landed file, if all of its rows are stored. If not, that file counts as new."""
        if (landed := self.judge.folder.get(delivery.name)) and landed.digest == delivery.digest:
            self.journal.offer(landed.digest, landed.path)
            with suppress(BadData):
                return landed.path if self.holdings.read(delivery).row_count == extent.row_count else None
        return None

    def _remark_on_new_rules(self, delivery: Delivery, stored: Verdict, path: Path | None) -> str:
        """How today's rules would read the delivery; empty if they give the same figures."""
        try:
            verdict = Case(self.values, self.rules, self.holdings.less(delivery, ()), Declared()).verdict()
        except BadData as error:
            return f"is stored, but would now be refused: {error}"
        was = sum(stored.replaced.rows.values())
        now = stored.extent.row_count if verdict.reading == "repeat" else sum(verdict.replaced.rows.values())
        if verdict.reading == "held":
            finding = f"would now be held: {verdict.remark}."
        elif now != was:
            numbers = {*verdict.overlaps, *stored.replaced.rows} - {delivery.number}
            others = describe_names(map(self.journal.__getitem__, numbers))
            finding = f"replaces {counted(was, 'row')} of {others or 'its own'}, and would now replace {now:,}."
        else:
            return ""
        return finding + self._to_choose(path, "addition|correction|mistake") if path else finding

    def _to_choose(self, path: Path, readings: str) -> str:
        return f" To choose: cityflow run {self.judge.pipeline} {shlex.quote(str(path))} --as {readings}"
