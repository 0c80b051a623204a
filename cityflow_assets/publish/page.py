"""`report.html`: one file with its data, styles and scripts inside, so that it works offline."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import cache
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.files import replacing
from cityflow_assets.core.ledger import digest
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.deliveries.standing import Delivery
from cityflow_assets.publish.layout import words
from cityflow_assets.publish.notices import public_cause
from cityflow_assets.publish.publication import Publication
from cityflow_assets.publish.sections import declaration, kind_of_section
from cityflow_assets.store.locks import locked

REPORT_PAGE = "report.html"
MOST_DELIVERIES = 5
WEB = Path(__file__).parent / "web"
VERDICT = "<!-- verdict -->"
"""The page has it twice, around the part that says whether all is well."""


class Latest(NamedTuple):
    """How recent a pipeline is."""

    pipeline: str
    last_day: date | None
    loaded_at: str
    """In UTC."""
    deliveries: list[Delivery]
    """Newest first."""


class Page:
    def __init__(self, publication: Publication) -> None:
        self.publication, self.sections = publication, {each: kind_of_section(each) for each in publication.ready}
        names = dict.fromkeys([*(each.name for each in publication.pipelines), *publication.graph.mistakes_by_pipeline])
        self.left_out = [name for name in names if name not in {each.name for each in publication.ready}]
        self.latest = [each for each in self._latest() if each.loaded_at or each.deliveries]

    def version(self) -> str:
        publication, settings = self.publication, self.publication.settings
        return digest(
            publication.code,
            ascii((settings.synthetic, publication.notices, self.latest, self.left_out)),
            *(kind.version(settings) for kind in self.sections.values()),
            *(text for each in self.sections for text in (each.description, *map(declaration, each.tables))),
            *publication.versions.values(),
        )

    def write(self, path: Path) -> None:
        publication, made_at = self.publication, datetime.now(UTC)
        troubles = [each for each in publication.notices if each.kind != "warning"]
        banner = synthetic_banner(publication)
        report = {
            "madeAt": made_at.isoformat(timespec="seconds"),
            "banner": banner.format("in this file"),
            "period": [day and str(day) for day in publication.period],
            "sections": [
                {**section, "name": each.name, "title": words(each.name), "description": each.description}
                for each, kind in self.sections.items()
                if (section := kind.section(publication, each))
            ],
            "reads": dict(self._pipelines_read()),
            "troubles": [
                {"section": each.pipeline, "kind": each.kind, "part": each.part, "spans": each.spans}
                for each in troubles
            ],
        }
        html = _template().render(
            report=report,
            made_at=made_at,
            period=publication.period,
            left_out=self.left_out,
            latest=self.latest,
            troubles=troubles,
            warnings=[each for each in publication.notices if each.kind == "warning"],
            all_synthetic=publication.settings.synthetic,
            banner=banner.format("on this page"),
            words=words,
            source=lambda name: (WEB / name).read_text("utf-8"),
        )
        # A file's name need not be valid text.
        path.write_text(html, "utf-8", errors="replace")
        if not any(publication.period):
            publication.memo.save()

    def _latest(self) -> Iterator[Latest]:
        publication = self.publication
        for pipeline in publication.graph.pipelines.values():
            deliveries = []
            with suppress(CityFlowError, OSError):  # A notice tells of a journal that cannot be read.
                journal = Journal(open_landing(publication.settings, pipeline.name)) if pipeline.deliveries else ()
                deliveries = sorted(journal, key=lambda each: -each.number)[:MOST_DELIVERIES]
            loaded_at = publication.marks.loaded_at(*pipeline.tables)
            table = publication.last_loaded(pipeline)
            last_day = max(publication.plan.ledger.days(table), default=None) if table else None
            yield Latest(pipeline.name, last_day, loaded_at, deliveries)

    def _pipelines_read(self) -> Iterator[tuple[str, list[str]]]:
        """By table, the other pipelines that it is built from, directly or not."""
        graph, behind = self.publication.graph, dict[str, set[str]]()
        for step, pipeline in graph.steps.items():
            names = {pipeline.name}.union(*(behind.get(table.name, ()) for table in step.deps))
            behind |= dict.fromkeys((table.name for table in step.tables), names)
            if step.main in self.publication.versions and (others := sorted(names - {pipeline.name})):
                yield from ((table.name, others) for table in step.tables)


def synthetic_banner(publication: Publication) -> str:
    """With `{}` for where the rows are shown. Empty if no row was generated."""
    if publication.settings.synthetic:
        return "Everything {} was generated; none of it happened."
    names = [each.name for each in publication.pipelines if kind_of_section(each).is_synthetic(publication)]
    return f"Some or all of the {' and '.join(names)} {{}} were generated." if names else ""


def tell_of_invalid_settings(home: Path, error: CityFlowError) -> None:
    """Without settings there is no plan to make a page from, so the old page gets a notice, until the next run."""
    file, cause = home / "published" / REPORT_PAGE, escape(public_cause(str(error), home))
    notice = f'<ul><li class="notice failed"><b class="badge">Failed</b> <p><b>Settings.</b> {cause}</p></li></ul>'
    if file.exists():
        with suppress(OSError, ValueError), locked(home, "published files"), replacing(file) as draft:
            before, _, after = file.read_text("utf-8").split(VERDICT)
            draft.write_text(VERDICT.join([before, f'{notice}<p class="recency">', after]), "utf-8", errors="replace")


@cache
def _template() -> Any:
    import jinja2

    # Compiling the template takes longer than filling it.
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(WEB),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        bytecode_cache=jinja2.FileSystemBytecodeCache(),
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "sort_keys": False}
    return templates.get_template("report.html")
