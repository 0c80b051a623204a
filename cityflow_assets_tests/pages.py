"""Runs the examples of a page under docs/: the files that it shows, and the commands of its console blocks."""

import re
import shlex

from cityflow_assets_tests.support import PROJECT, cityflow, finish, spawn

FILE = re.compile(r"^`(\S+)`\n\n```\w+\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:[^$`\n].*\n)*)", re.MULTILINE)


def write_files(page, folder):
    """A file is a code block under a line that has only its name."""
    _write(_text(page), folder)


def _write(markdown, folder):
    for name, text in FILE.findall(markdown):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def run_commands(page):
    """Each command must print the lines shown under it, in order, and fail only if they show an error.

    Returns how many commands there were.
    """
    return _run(_text(page))


def follow(page, folder):
    """As a reader would: the files of a section are written only when it is reached. Returns the number of commands."""
    count = 0
    for section in _text(page).split("\n## "):
        _write(section, folder)
        count += _run(section)
    return count


def _run(markdown):
    commands = COMMAND.findall(markdown)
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
