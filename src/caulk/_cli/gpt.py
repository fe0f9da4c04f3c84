"""`caulk gpt`."""

import math
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum, auto
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from caulk._cli.ending import message_for
from caulk._cli.options import DeviceOption, ProfileOption
from caulk._cli.terminal import as_written
from caulk._errors import UnsupportedError
from caulk._gpt.model import Size, weight_shapes
from caulk._gpt.optimiser import Recipe
from caulk._gpt.ranks import Ranks, launched_ranks
from caulk._runtime.array.device import device as open_device
from caulk._system.printable import printable

if TYPE_CHECKING:
    from caulk._gpt.run import Run

app = typer.Typer(help="Train a small GPT on a text, and write with it.", no_args_is_help=True)
_REPORTS_A_SAMPLE = 5
_SAMPLE_TOKENS = 160
_INTERRUPTED = 130


class Precision(StrEnum):
    AUTO = auto()
    FLOAT32 = auto()
    BFLOAT16 = auto()


def _finite(value: float | None) -> float | None:
    if value is not None and not math.isfinite(value):
        raise typer.BadParameter(f"{value} is not a finite number")
    return value


def _setting(default: Any, text: str, least: float, most: float | None = None) -> Any:
    """Left out, it keeps the checkpoint's value."""
    return typer.Option(min=least, max=most, help=text, show_default=str(default), callback=_finite)


def _require(*packages: str) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        raise UnsupportedError(f"caulk gpt needs {', '.join(missing)}", hint="Install Caulk's `gpt` extra.")


@app.command()
def train(
    text: Annotated[Path, typer.Argument(help="A text file. Its last tenth is held out.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the checkpoint, the log and the plot.")],
    steps: Annotated[int, typer.Option(min=1, help="In all, so repeating the command resumes.")] = 5000,
    seed: Annotated[int | None, _setting(Recipe.seed, "For the weights, batches and dropout.", 0)] = None,
    layers: Annotated[int | None, _setting(Size.layers, "Transformer blocks.", 1)] = None,
    heads: Annotated[int | None, _setting(Size.heads, "Attention heads; they divide the width.", 1)] = None,
    width: Annotated[int | None, _setting(Size.width, "Numbers for each token.", 1)] = None,
    context: Annotated[int | None, _setting(Size.context, "Tokens that the model looks back on.", 1)] = None,
    batch: Annotated[int | None, _setting(Recipe.batch, "Windows in a step, over all ranks.", 1)] = None,
    learning_rate: Annotated[float | None, _setting(Recipe.learning_rate, "After the warm-up.", 0)] = None,
    warmup_steps: Annotated[int | None, _setting(Recipe.warmup_steps, "While the rate rises.", 0)] = None,
    decay_steps: Annotated[int | None, _setting(Recipe.decay_steps, "While it falls to 1%.", 1)] = None,
    weight_decay: Annotated[float | None, _setting(Recipe.weight_decay, "AdamW's.", 0)] = None,
    clip: Annotated[
        float | None, _setting(Recipe.clip, "The gradient's greatest norm; 0 for any.", 0)
    ] = None,
    dropout: Annotated[float | None, _setting(Recipe.dropout, "The share that is dropped.", 0, 0.99)] = None,
    precision: Annotated[Precision | None, typer.Option(help="Of the products.", show_default="auto")] = None,
    tokenizer: Annotated[Path | None, typer.Option(help="A tokenizer.json, in place of characters.")] = None,
    encoding: Annotated[str | None, typer.Option(help="If not UTF-8, or Unicode with a mark.")] = None,
    report_every: Annotated[int, typer.Option(min=1, help="Steps between lines of the log.")] = 100,
    device: DeviceOption = None,
    profile: ProfileOption = None,
) -> None:
    """Train on TEXT, or resume. Under mpirun, --device takes a comma-separated list."""
    given = dict(locals())
    choices = {name: given[name] for name in vars(Size()) | vars(Recipe()) if given[name] is not None}
    _require("safetensors", "filelock", "matplotlib")
    from caulk._gpt.run import Request, open_run

    ranks, request = launched_ranks(), Request(text, out, choices, encoding, tokenizer)
    with _failing_together(ranks), open_run(request, ranks.device(device, profile), ranks) as run:
        _train(run, ranks, steps, report_every)
    if run.step < steps:
        raise typer.Exit(_INTERRUPTED)


@contextmanager
def _failing_together(ranks: Ranks) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        if ranks.count > 1:
            print(f"caulk: rank {ranks.index}: {message_for(error)}", file=sys.stderr, flush=True)
            ranks.abort()
        raise


@contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """The first Ctrl-C, or a request to terminate, sets the event. A second does what it usually does."""
    requested = threading.Event()
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def restore() -> None:
        for number, handler in usual.items():
            signal.signal(number, handler)

    def request(*_: Any) -> None:
        requested.set()
        restore()

    for number in usual:
        signal.signal(number, request)
    try:
        yield requested
    finally:
        restore()


def _train(run: "Run", ranks: Ranks, steps: int, report_every: int) -> None:
    def say(text: str) -> None:
        if ranks.is_first:
            print(printable(text, keep="\n\t"), flush=True)

    if run.step >= steps:
        say(f"This run has already taken {run.step:,} steps. Raise --steps to go on.")
        return
    errors = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}")
    is_hidden = not (errors.is_terminal and ranks.is_first)
    bar = Progress(
        *columns, console=errors, transient=True, disable=is_hidden, redirect_stdout=sys.stdout.isatty()
    )
    with _stop_requests() as stop, bar:
        say(_summary(run, ranks))
        task, reports = bar.add_task("compiling", total=steps, completed=run.step), 0
        for step, train_loss, rate, val_loss in run.train(steps, report_every, stop.is_set):
            bar.update(task, completed=step, description=f"loss {train_loss:.3f}  {rate:,.0f} tokens/s")
            if val_loss is not None:
                say(f"step {step:>7,}  train {train_loss:.4f}  val {val_loss:.4f}  {rate:,.0f} tokens/s")
                reports += 1
                if (
                    ranks.is_first
                    and not stop.is_set()
                    and (reports % _REPORTS_A_SAMPLE == 0 or step == steps)
                ):
                    written = run.sampler.continued("", _SAMPLE_TOKENS, 0.8, None, run.recipe.seed)
                    say("\n".join(f"    | {line}" for line in written.splitlines()))
    say(f"Saved step {run.step:,}." + (" Repeat the command to resume." if run.step < steps else ""))


def _summary(run: "Run", ranks: Ranks) -> str:
    size, vocabulary, device = run.size, run.text.vocabulary, run.trainer.state.weights.device
    count = sum(map(math.prod, weight_shapes(size, vocabulary.size).values()))
    lines = [f"device  {each}" for each in ranks.from_all(f"{device.spec}  {printable(device.target.name)}")]
    lines += [
        f"text    {len(run.text.tokens):,} tokens, from a vocabulary of {vocabulary.size:,}",
        f"model   {count:,} weights, {size.layers} layers × {size.width}, {run.trainer.dtype} products",
    ]
    return "\n".join([*lines, f"Resuming after step {run.step:,}."] if run.step else lines)


@app.command()
def sample(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where `train` saved its checkpoint.")],
    prompt: Annotated[str, typer.Option(help="The text to continue.")] = "",
    tokens: Annotated[int, typer.Option(min=0, help="How many to add.")] = 500,
    temperature: Annotated[float, typer.Option(min=0, callback=_finite, help="0 takes the likeliest.")] = 0.8,
    top_k: Annotated[int | None, typer.Option(min=1, help="Choose among only so many tokens.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, help="Makes the text repeatable.")] = None,
    device: DeviceOption = None,
    profile: ProfileOption = None,
) -> None:
    """Write text with a trained model."""
    _require("safetensors")
    from caulk._gpt.checkpoint import load_checkpoint
    from caulk._gpt.sampling import Sampler
    from caulk._gpt.trainer import by_name
    from caulk._gpt.vocabulary import described

    saved = load_checkpoint(folder)
    flat = open_device(device, profile).array(saved.state.weights)
    weights = by_name(flat, weight_shapes(saved.size, saved.vocabulary_size))
    sampler = Sampler(weights, saved.size, described(saved.vocabulary))
    print(as_written(sampler.continued(prompt.replace("\r\n", "\n"), tokens, temperature, top_k, seed)))
