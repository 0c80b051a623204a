"""`cityflow demo`."""

import click


@click.command()
def demo() -> None:
    """Run every pipeline on synthetic data, offline, in a folder of its own."""
