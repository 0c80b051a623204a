"""`report.html`: one file with its data, styles and scripts inside, so that it works offline."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from cityflow_assets.publish.layout import CustomSection, Material, words
from cityflow_assets.publish.memo import Memo
from cityflow_assets.publish.sections import NO_SECTION, TABLES_SECTION, declaration, declared_section
from cityflow_assets.publish.standing import Standing
from cityflow_assets.settings import Settings
from cityflow_assets.warehouse.ledger import digest
from cityflow_assets.warehouse.steps import Pipeline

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


def code_version() -> str:
    return digest(*(file.read_text("utf-8") for file in sorted(WEB.parent.rglob("*")) if file.suffix in CODE))


def version(settings: Settings, pipelines: Sequence[Pipeline]) -> str:
    """Of all that the sections depend on, other than the warehouse and this package's code."""
    custom = (own.version(settings) for each in pipelines if (own := _custom(each)))
    declared = (text for each in pipelines for text in (each.description, *map(declaration, each.tables)))
    return digest(str(settings.synthetic), *custom, *declared)


def sections_memo(settings: Settings, code: str, *, is_for_reference: bool) -> Memo:
    return Memo(settings.cache / "page" / "sections.json", code, is_for_reference=is_for_reference)


def synthetic_banner(material: Material, pipelines: Collection[Pipeline], place: str) -> str:
    """Empty if no row was generated."""
    if material.settings.synthetic:
        return f"Everything {place} was generated; none of it happened."
    names = [each.name for each in pipelines if (own := _custom(each)) and own.is_synthetic(material)]
    return f"Some or all of the {' and '.join(names)} {place} were generated." if names else ""


def write_page(
    material: Material,
    pipelines: Sequence[Pipeline],
    loaded: Collection[Pipeline],
    left_out: Sequence[str],
    standings: Mapping[str, Standing],
    path: Path,
) -> None:
    sections = [
        {**section, "name": each.name, "title": words(each.name), "description": each.description}
        for each in pipelines
        if (section := (own.section if (own := _custom(each)) else declared_section)(material, each))
    ]
    notices = [(name, each) for name, standing in standings.items() for each in standing.notices]
    troubles = [(name, each) for name, each in notices if each.kind != "warning"]
    made_at = datetime.now(UTC)
    report = {
        "madeAt": made_at.isoformat(timespec="seconds"),
        "period": [day and str(day) for day in material.period],
        "sections": sections,
        "reads": _pipelines_read(loaded),
        "troubles": [
            {"section": name, "kind": each.kind, "part": each.part, "spans": each.spans} for name, each in troubles
        ],
    }
    html = _template(material.settings).render(
        report=report,
        made_at=made_at,
        period=material.period,
        left_out=left_out,
        standings=standings,
        troubles=troubles,
        warnings=[(name, each) for name, each in notices if each.kind == "warning"],
        all_synthetic=material.settings.synthetic,
        banner=synthetic_banner(material, pipelines, "on this page"),
        words=words,
        styles=(WEB / "report.css").read_text("utf-8"),
        scripts="\n".join((WEB / "scripts" / f"{name}.js").read_text("utf-8") for name in SCRIPTS),
    )
    # A file's name need not be valid text.
    path.write_text(html, "utf-8", errors="replace")


def _custom(pipeline: Pipeline) -> CustomSection | None:
    return pipeline.page or {"models": TABLES_SECTION, "lookups": NO_SECTION}.get(pipeline.name)


def _pipelines_read(pipelines: Collection[Pipeline]) -> dict[str, list[str]]:
    """By table, the other pipelines that it is built from, directly or not."""
    writers = {table.name: (each.name, step) for each in pipelines for step in each.steps for table in step.tables}

    @cache
    def behind(name: str) -> set[str]:
        owner, step = writers[name]
        inputs = {table.name for table in step.deps if table not in step.tables} & writers.keys()
        return {owner}.union(*map(behind, inputs))

    return {name: sorted(others) for name, (owner, _) in writers.items() if (others := behind(name) - {owner})}


def _template(settings: Settings) -> Any:
    import jinja2

    # Compiling the template takes longer than filling it.
    (folder := settings.cache / "page").mkdir(parents=True, exist_ok=True)
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(WEB),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        bytecode_cache=jinja2.FileSystemBytecodeCache(str(folder)),
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "sort_keys": False}
    return templates.get_template("report.html")
