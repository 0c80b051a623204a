"""`report.html`: one file with its data, styles and scripts inside, so that it works offline."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

from cityflow_assets.core.errors import CityFlowError
from cityflow_assets.core.files import replacing
from cityflow_assets.core.ledger import digest
from cityflow_assets.core.steps import Pipeline
from cityflow_assets.deliveries.journal import Journal
from cityflow_assets.deliveries.landing.arrivals import open_landing
from cityflow_assets.deliveries.standing import Delivery
from cityflow_assets.publish.layout import CustomSection, Material, words
from cityflow_assets.publish.memo import Memo
from cityflow_assets.publish.notices import for_readers, public_cause
from cityflow_assets.publish.period import ALL_DAYS, Period
from cityflow_assets.publish.publication import Publication
from cityflow_assets.publish.sections import DECLARED_SECTION, NO_SECTION, TABLES_SECTION, declaration
from cityflow_assets.store.locks import locked

MOST_DELIVERIES = 5
WEB = Path(__file__).parent / "web"
CODE = (".py", ".sql", ".html", ".css", ".js")
SCRIPTS = (
    "dom",
    "format",
    "calendar",
    "facts",
    "view",
    "question",
    "table",
    "card",
    "columns",
    "time",
    "ranking",
    "hours",
    "map",
    "listing",
    "figures",
    "section",
    "quality",
    "controls",
    "start",
)
"""They share one scope, and each uses those before it."""


class Latest(NamedTuple):
    """How recent a pipeline is."""

    pipeline: str
    last_day: str
    loaded_at: str
    """In UTC."""
    deliveries: list[Delivery]
    """Newest first."""


class Page:
    def __init__(self, publication: Publication, period: Period = ALL_DAYS) -> None:
        self.publication, self.period, settings = publication, period, publication.settings
        self.notices = for_readers(publication.notices, settings)
        self.sections = {each: _kind_of_section(each) for each in publication.ready}
        names = dict.fromkeys([*(each.name for each in publication.pipelines), *publication.graph.mistakes_by_pipeline])
        self.left_out = [name for name in names if name not in {each.name for each in publication.ready}]
        self.latest = [each for each in self._latest() if each.loaded_at or each.deliveries]
        self.code = digest(*(file.read_text("utf-8") for file in sorted(WEB.parent.rglob("*")) if file.suffix in CODE))
        memo = Memo(settings.cache / "page" / "sections.json", self.code, is_for_reference=any(period))
        self.material = Material(
            publication.db,
            settings,
            publication.graph,
            period,
            publication.marks,
            publication.versions,
            publication.order_of,
            memo,
        )

    def version(self) -> str:
        publication, settings = self.publication, self.publication.settings
        return digest(
            self.code,
            ascii((settings.synthetic, self.notices, self.latest, self.left_out)),
            *(kind.version(settings) for kind in self.sections.values()),
            *(text for each in self.sections for text in (each.description, *map(declaration, each.tables))),
            *publication.versions.values(),
        )

    def synthetic_banner(self, place: str) -> str:
        """Empty if no row was generated."""
        if self.publication.settings.synthetic:
            return f"Everything {place} was generated; none of it happened."
        names = [each.name for each in self.publication.pipelines if _kind_of_section(each).is_synthetic(self.material)]
        return f"Some or all of the {' and '.join(names)} {place} were generated." if names else ""

    def write(self, path: Path) -> None:
        notices, settings, made_at = self.notices, self.publication.settings, datetime.now(UTC)
        troubles = [each for each in notices if each.kind != "warning"]
        report = {
            "madeAt": made_at.isoformat(timespec="seconds"),
            "banner": self.synthetic_banner("in this file"),
            "period": [day and str(day) for day in self.period],
            "sections": [
                {**section, "name": each.name, "title": words(each.name), "description": each.description}
                for each, kind in self.sections.items()
                if (section := kind.section(self.material, each))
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
            period=self.period,
            left_out=self.left_out,
            latest=self.latest,
            troubles=troubles,
            warnings=[each for each in notices if each.kind == "warning"],
            all_synthetic=settings.synthetic,
            banner=self.synthetic_banner("on this page"),
            words=words,
            styles=(WEB / "report.css").read_text("utf-8"),
            scripts="\n".join((WEB / "scripts" / f"{name}.js").read_text("utf-8") for name in SCRIPTS),
        )
        # A file's name need not be valid text.
        path.write_text(html, "utf-8", errors="replace")
        self.material.memo.save()

    def _latest(self) -> Iterator[Latest]:
        publication = self.publication
        for pipeline in publication.graph.pipelines.values():
            deliveries = []
            with suppress(CityFlowError, OSError):  # A notice tells of a journal that cannot be read.
                journal = Journal(open_landing(publication.settings, pipeline.name)) if pipeline.deliveries else ()
                deliveries = sorted(journal, key=lambda each: -each.number)[:MOST_DELIVERIES]
            loaded_at = publication.marks.loaded_at(*pipeline.tables)
            yield Latest(pipeline.name, publication.last_day(pipeline), loaded_at, deliveries)

    def _pipelines_read(self) -> Iterator[tuple[str, list[str]]]:
        """By table, the other pipelines that it is built from, directly or not."""
        graph, behind = self.publication.graph, dict[str, set[str]]()
        for step, pipeline in graph.steps.items():
            names = {pipeline.name}.union(*(behind.get(table.name, ()) for table in step.deps))
            behind |= dict.fromkeys((table.name for table in step.tables), names)
            if step.main in self.publication.versions and (others := sorted(names - {pipeline.name})):
                yield from ((table.name, others) for table in step.tables)


def tell_of_invalid_settings(home: Path, error: CityFlowError) -> None:
    """Without settings there is no plan to make a page from, so the old page gets a notice, until the next run."""
    file, cause = home / "published" / "report.html", escape(public_cause(str(error), home))
    notice = f'<li class="notice failed"><b class="badge">Failed</b> <p><b>Settings.</b> {cause}</p></li>'
    if not file.exists():
        return
    with suppress(OSError), locked(home, "published files"), replacing(file) as draft:
        text = re.sub(r'<b class="sound">.*?</b>', "", file.read_text("utf-8"), count=1)
        text = re.sub(r'(<ul id="settings">).*?(</ul>)', lambda old: old[1] + notice + old[2], text, count=1)
        draft.write_text(text, "utf-8", errors="replace")


def _kind_of_section(pipeline: Pipeline) -> CustomSection:
    return pipeline.page or {"models": TABLES_SECTION, "lookups": NO_SECTION}.get(pipeline.name, DECLARED_SECTION)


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
