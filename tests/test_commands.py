import pytest
import typer
from typer.testing import CliRunner

from caulk._cli import app


def commands(command, *path):
    yield path
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, *path, name)


@pytest.mark.parametrize("path", list(commands(typer.main.get_command(app))), ids=" ".join)
def test_every_command_has_help(path):
    result = CliRunner().invoke(app, [*path, "--help"])
    assert (result.exit_code, "Usage" in result.output) == (0, True)
