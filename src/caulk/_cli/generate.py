"""`caulk generate`."""

import json
from dataclasses import asdict
from itertools import chain
from typing import Annotated

import typer

from caulk._cli.options import DeviceOption, ModelArgument, PrecisionOption, ProfileOption, require_onnx
from caulk._cli.terminal import as_written, compiling_progress
from caulk._runtime.array.device import device as open_device


def generate(
    model: ModelArgument,
    prompt: Annotated[
        str, typer.Option(help="What to answer, or with --raw what to continue.", show_default=False)
    ],
    tokens: Annotated[int, typer.Option(min=0, help="The most to generate.")] = 256,
    temperature: Annotated[float, typer.Option(help="0 takes the likeliest token.")] = 0.0,
    top_p: Annotated[
        float, typer.Option(help="Draw from the likeliest tokens that make up this share.")
    ] = 1.0,
    seed: Annotated[int | None, typer.Option(help="Makes drawn text repeatable.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Skip the chat template.")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the text, tokens and speeds as JSON.")
    ] = False,
    precision: PrecisionOption = None,
    device: DeviceOption = None,
    profile: ProfileOption = None,
) -> None:
    """Generate text with a decoder-only ONNX model."""
    require_onnx()
    from caulk.onnx import Completion, Generator
    from caulk.onnx._text.sampling import Sampling

    sampling, completion = Sampling(temperature, top_p, seed), Completion()
    sampling.check()
    with compiling_progress():
        generator = Generator(model, open_device(device, profile), precision=precision and precision.value)
        pieces = generator._start([prompt], [completion], tokens, sampling, raw)
        first = next(pieces, (0, ""))
    for _, piece in chain([first], pieces):
        if not as_json:
            print(as_written(piece), end="", flush=True)
    print(json.dumps(asdict(completion)) if as_json else "")
    if completion.ending == "context":
        typer.echo("caulk: the text ends here because the model's context is full", err=True)
