"""`cityflow demo`."""

import sys

import click


@click.command()
def demo() -> None:
    """Run every pipeline on synthetic data, offline, in a folder of its own."""
    from cityflow_assets.cli.tour import run_demo

    if not run_demo():
        sys.exit(1)
