"""A user's own pipeline, whose one report is a view."""

import yaml

from cityflow_assets_tests.support import cityflow

COLUMNS = [{"name": "day", "type": "DATE"}, {"name": "item"}, {"name": "size", "type": "DOUBLE"}]


def declare_things(home, size="size", totals=("size",)):
    sizes = {"name": "sizes", "view": True, "sql": f"select day, item, {size} as size from validated.things"}
    sizes |= {"columns": COLUMNS, "day": "day", "totals": list(totals), "ranking": ["item", "size"]}
    spec = {"name": "things", "columns": COLUMNS, "date": "day", "reports": [sizes]}
    file = home / "pipelines" / "things" / "defs.yaml"
    file.parent.mkdir(parents=True)
    file.write_text(yaml.safe_dump({"type": "cityflow_assets.components.FileSource", "attributes": spec}))
    return file


def load_things(home, *lines, exit_code=0):
    file = home.parent / "things.csv"
    file.write_text("\n".join(["day,item,size", *lines]))
    return cityflow("run", "things", file, exit_code=exit_code)
