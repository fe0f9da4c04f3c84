"""`caulk bench`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from caulk._bench.catalogue import BENCHMARKS, DEFAULT_MODEL
from caulk._bench.measuring import Measurement
from caulk._cli.ending import message_for
from caulk._cli.options import DeviceOption, ProfileOption, require_onnx
from caulk._errors import UnsupportedError
from caulk._runtime.array.device import device as open_device
from caulk._system.printable import printable


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} µs" if seconds < 1e-3 else f"{seconds * 1e3:,.2f} ms"


def _row(result: Measurement) -> str:
    rate = "" if result.rate is None else f"{result.rate:,.1f} {result.unit}"
    text = f"{result.name:<38}{_duration(result.seconds):>12}{rate:>20}"
    if result.peer_seconds is None:
        return text
    ratio = result.peer_seconds / result.seconds
    digits = 2 if ratio >= 0.1 else 4
    return f"{text}{ratio:>8.{digits}f}× the speed of {result.peer} ({_duration(result.peer_seconds)})"


def bench(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help=f"Any of {', '.join(BENCHMARKS)}; by default all."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the results as JSON.")] = False,
    model: Annotated[
        str, typer.Option(help="A local copy of MiniLM, for a machine with no network.")
    ] = DEFAULT_MODEL,
    device: DeviceOption = None,
    profile: ProfileOption = None,
) -> None:
    """Measure speed, beside a peer in the same run. Every result is checked first."""
    if unknown := [name for name in names or () if name not in BENCHMARKS]:
        raise typer.BadParameter(f"there is no benchmark {unknown[0]!r}; there are {', '.join(BENCHMARKS)}")
    opened = open_device(device, profile)
    if not as_json:
        print(f"{opened.spec}  {printable(opened.target.name)}")
    records = []
    for name in names or BENCHMARKS:
        try:
            if BENCHMARKS[name].needs_onnx:
                require_onnx()
            for result in BENCHMARKS[name].run(opened, model):
                records.append({"benchmark": name, **asdict(result), "speed_ratio": result.speed_ratio})
                if not as_json:
                    print(_row(result), flush=True)
        except UnsupportedError as reason:
            if names:
                raise
            typer.echo(f"caulk: skipped {name}: {message_for(reason)}", err=True)
    if as_json:
        print(json.dumps({"device": opened.target.name, "spec": opened.spec, "results": records}, indent=2))
