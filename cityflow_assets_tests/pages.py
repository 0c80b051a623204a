"""Runs the examples of a page under docs/: the files that it shows, and the commands of its console blocks."""

import re
import shlex

from cityflow_assets_tests.support import PROJECT, cityflow, finish, spawn

FILE = re.compile(r"^`(\S+)`\n\n```\w+\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:[^$`\n].*\n)*)", re.MULTILINE)


def write_files(page, folder):
    """A file is a code block under a line that has only its name."""
    for name, text in FILE.findall(_text(page)):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def run_commands(page):
    """Each command must print the lines shown under it, in order, and fail only if they show an error.

    Returns how many commands there were.
    """
    commands = COMMAND.findall(_text(page))
    for command, shown in commands:
        program, *arguments = shlex.split(command)
        exit_code = int(shown.startswith("Error:"))
        if program == "cityflow":
            output = cityflow(*arguments, exit_code=exit_code)
        else:
            output = finish(spawn(program, *arguments), exit_code)
        remaining = iter(output.splitlines())
        for line in shown.splitlines():
            assert line in remaining, f"`{command}` did not print {line!r}:\n{output}"
    return len(commands)


def _text(page):
    return (PROJECT / "docs" / page).read_text()
