from typing import NamedTuple

import pytest

from invprob.cli.main import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def subcommand():
    return "deblur"


@pytest.fixture
def command(subcommand, tmp_path, monkeypatch, capsys):
    """Runs the subcommand in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main([subcommand, *map(str, arguments)])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def copy(command):
    """Deblurs with no blur and next to no penalty, which must give back what was read."""

    def run(source, target, *options):
        outcome = command(source, "--psf", "disc:0.1", "--lam", "1e-9", "-o", target, *options)
        assert (outcome.status, outcome.err) == (0, "")
        return outcome.out

    return run


@pytest.fixture
def refused(command, tmp_path):
    """Checks for one line on stderr, a failing status and no new file, and returns the line."""

    def run(*arguments):
        before = set(tmp_path.rglob("*"))
        outcome = command(*arguments)
        assert outcome.status and not outcome.out and outcome.err.count("\n") == 1
        assert set(tmp_path.rglob("*")) == before
        return outcome.err

    return run
