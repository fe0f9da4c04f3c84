"""The `caulk` command: argument parsing and display, nothing else.

A command ends with at most one message, and text from a file is escaped before it reaches a terminal.
"""

from typing import Annotated

import typer

import caulk
from caulk._cli import bench, cache, devices, doctor, execute, generate, gpt, run, spirv
from caulk._cli.ending import run_to_end

app = typer.Typer(
    help="Write a GPU kernel once; whatever the device lacks, Caulk fills in.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command("devices")(devices.devices)
app.command("doctor")(doctor.doctor)
app.command("run")(run.run)
app.command("generate")(generate.generate)
app.command("bench")(bench.bench)
app.command("cache")(cache.cache)
app.add_typer(gpt.app, name="gpt")
app.command("exec", context_settings=execute.SETTINGS)(execute.execute)
app.add_typer(spirv.app, name="spirv")


@app.callback(invoke_without_command=True)
def _options(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    if version:
        print(f"caulk {caulk.__version__}")
        raise typer.Exit


def main() -> None:
    run_to_end("caulk", lambda: app(prog_name="caulk"))
