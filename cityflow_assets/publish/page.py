"""`report.html`: one file with its data, styles and charting library inside, so that it works offline."""

from collections.abc import Sequence
from pathlib import Path

from cityflow_assets.model.query import Connection
from cityflow_assets.publish.sections import Period, declared_section
from cityflow_assets.settings import Settings
from cityflow_assets.warehouse.ledger import digest
from cityflow_assets.warehouse.steps import Pipeline

WEB = Path(__file__).parent / "web"
CODE = (".py", ".sql", ".html", ".css", ".js")


def version(settings: Settings, pipelines: Sequence[Pipeline]) -> str:
    """Of all that the page depends on, other than the warehouse."""
    custom = (each.page.version(settings) for each in pipelines if each.page)
    code = (file.read_text("utf-8") for file in sorted(WEB.parent.rglob("*")) if file.suffix in CODE)
    declared = [
        (each.description, [(table.day, table.ranking, table.description) for table in each.tables])
        for each in pipelines
    ]
    return digest(str(settings.synthetic), str(declared), *custom, *code)


def write_page(
    db: Connection,
    path: Path,
    *,
    settings: Settings,
    pipelines: Sequence[Pipeline],
    left_out: Sequence[str],
    period: Period,
) -> None:
    import jinja2

    made = (
        each.page.section(db, each, settings, period) if each.page else declared_section(db, each, period)
        for each in pipelines
    )
    sections = list(filter(None, made))
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(WEB), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    html = templates.get_template("report.html").render(
        sections=sections,
        left_out=left_out,
        period=period,
        all_synthetic=settings.synthetic,
        synthetic_trips=any(each.is_synthetic for each in sections),
        inline=lambda name: (WEB / name).read_text("utf-8"),
    )
    path.write_text(html, "utf-8")
