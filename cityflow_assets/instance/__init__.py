"""The Dagster instance in a data folder: run history, event log and run queue."""

from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from cityflow_assets.core.files import replacing
from cityflow_assets.core.startup import spare_the_garbage_collector

if TYPE_CHECKING:
    from dagster import DagsterInstance

# Dagster's own tools import this before the rest of CityFlow, and before their storage.
spare_the_garbage_collector()


def prepare(folder: Path) -> None:
    """Make `folder` fit to be DAGSTER_HOME. A dagster.yaml that is already there is left alone."""
    if not (config := folder / "dagster.yaml").exists():
        with replacing(config) as draft:
            draft.write_bytes(files(__name__).joinpath(config.name).read_bytes())


def open_instance(folder: Path) -> "DagsterInstance":
    """Prepare and open the instance in `folder`. Use the result in a `with` block."""
    import yaml
    from dagster import DagsterInstance
    from dagster._core.instance import InstanceRef

    prepare(folder)
    # A user's own dagster.yaml may name the stock storage, whose first start is not safe in company.
    with FileLock(folder / "setup.lock"):
        # Dagster takes the file's path for a glob, and would not find it under a folder with brackets in its name.
        config = yaml.safe_load((folder / "dagster.yaml").read_bytes())
        return DagsterInstance.from_ref(InstanceRef.from_dir(str(folder.absolute()), overrides=config))
