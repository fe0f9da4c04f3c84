"""A training run in its folder: starting or resuming, reporting, and saving."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

import caulk as ck
from caulk._errors import InputError
from caulk._gpt.checkpoint import Checkpoint, has_checkpoint, load_checkpoint, save_checkpoint
from caulk._gpt.log import Log
from caulk._gpt.model import Size
from caulk._gpt.optimiser import Recipe, State
from caulk._gpt.ranks import Ranks
from caulk._gpt.sampling import Sampler
from caulk._gpt.text import Text, read_text
from caulk._gpt.trainer import MOST_STEPS_AT_ONCE, Trainer, initial_state
from caulk._gpt.vocabulary import Subwords, described
from caulk._tokenizer import Tokenizer

_SECONDS_BETWEEN_WAITS = 1.0  # so that Ctrl-C is answered soon
_MOST_SECONDS_UNSAVED = 60.0
_MOST_SHARE_OF_TIME = 0.05  # that saving, or plotting, may take
_REFUSAL_HINT = "Nothing was changed. To start afresh, choose another --out."


@dataclass(frozen=True)
class Request:
    """`choices` has the fields of `Size` and `Recipe` that were given. The rest come from the checkpoint."""

    text: Path
    folder: Path
    choices: dict[str, Any]
    encoding: str | None = None
    tokenizer: Path | None = None

    def applied_to(self, settings: Any) -> Any:
        names = (field.name for field in fields(settings))
        return replace(settings, **{name: self.choices[name] for name in names if name in self.choices})


class Progress(NamedTuple):
    step: int
    train_loss: float  # the mean since the last regular report
    tokens_a_second: float
    val_loss: float | None  # at a report


class Occasional:
    """Work that is skipped while doing it would take more than a small share of the time."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._next = work, 0.0
        self.last = time.monotonic()

    def __call__(self, *, is_due: bool = False) -> None:
        if is_due or time.monotonic() >= self._next:
            start = time.monotonic()
            self._work()
            self.last = time.monotonic()
            self._next = self.last + (self.last - start) / _MOST_SHARE_OF_TIME


def _fresh(request: Request) -> tuple[Checkpoint, Text]:
    size, recipe = request.applied_to(Size()), request.applied_to(Recipe())
    if size.width % size.heads:
        raise InputError(f"a --width of {size.width} cannot be divided among {size.heads} --heads")
    tokenizer = None if request.tokenizer is None else Subwords(Tokenizer.from_file(request.tokenizer))
    text = read_text(request.text, request.encoding, tokenizer)
    text.split(size.context)
    description, count = text.vocabulary.description, text.vocabulary.size
    state = initial_state(size, count, recipe.seed)
    return Checkpoint(size, recipe, description, count, text.digest, 0, state), text


def _resumed(request: Request, saved: Checkpoint) -> tuple[Checkpoint, Text]:
    def refuse(reason: str) -> InputError:
        return InputError(f"the run in {request.folder} cannot be resumed: {reason}", hint=_REFUSAL_HINT)

    for name, value in vars(saved.size).items():
        if request.choices.get(name, value) != value:
            raise refuse(f"its model has --{name} {value}, not {request.choices[name]}")
    if request.tokenizer and Subwords(Tokenizer.from_file(request.tokenizer)).description != saved.vocabulary:
        raise refuse(f"it was not trained with the tokenizer {request.tokenizer}")
    text = read_text(request.text, request.encoding, described(saved.vocabulary))
    if text.digest != saved.text_digest:
        raise refuse(f"it was trained on another text than {request.text}")
    return replace(saved, recipe=request.applied_to(saved.recipe)), text


def _claim(folder: Path, held: ExitStack) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held.enter_context(FileLock(folder / ".lock", timeout=0))
    except Timeout:
        raise InputError(f"another run is training in {folder}") from None
    except OSError as error:
        raise InputError(f"{folder} cannot be used as a folder to train in: {error.strerror}") from None


@contextmanager
def open_run(request: Request, device: ck.Device, ranks: Ranks) -> Iterator["Run"]:
    """Only the first rank touches the folder, and not before the request has proved sound."""
    with ExitStack() as held:
        is_resumed = ranks.is_first and has_checkpoint(request.folder)
        if is_resumed:
            _claim(request.folder, held)
        saved = ranks.from_first(load_checkpoint(request.folder) if is_resumed else None)
        start, text = _fresh(request) if saved is None else _resumed(request, saved)
        if len(set(ranks.from_all((start.size, start.recipe, start.text_digest, start.vocabulary_size)))) > 1:
            raise InputError("the ranks were not all given the same text and options")
        if ranks.is_first and not is_resumed:
            _claim(request.folder, held)
            if has_checkpoint(request.folder):
                raise InputError(f"another run has just trained in {request.folder}")
        yield Run(request.folder, start, text, device, ranks)


class Run:
    def __init__(self, folder: Path, start: Checkpoint, text: Text, device: ck.Device, ranks: Ranks) -> None:
        self.step = self.saved_step = start.step
        self.size, self.recipe, self.text = start.size, start.recipe, text
        self.trainer = Trainer(device, start.size, start.vocabulary_size, start.recipe, start.state, ranks)
        self.sampler = Sampler(self.trainer.weights, start.size, text.vocabulary)
        self._folder, self._ranks, self._recent_loss = folder, ranks, start.recent_loss
        self._unchanging = replace(start, state=State(None, None, None))
        self._training, self._held_out = text.split(start.size.context)
        if ranks.is_first:
            self._log = Log(folder, start.step)
            self._save, self._plot = Occasional(self._write_checkpoint), Occasional(self._log.plot)

    def train(self, total: int, report_every: int, should_stop: Callable[[], bool]) -> Iterator[Progress]:
        """Goes on to step `total`, or until told to stop, and ends with a report and a checkpoint."""
        at_once, is_stopping = 1, False
        while self.step < total and not is_stopping:
            count = min(at_once, total - self.step, report_every - self.step % report_every)
            start = time.perf_counter()
            losses = self._finite(self.trainer.train(self._training, self.step, count))
            seconds = time.perf_counter() - start
            self.step += count
            wanted = min(max(int(count * _SECONDS_BETWEEN_WAITS / seconds), 1), MOST_STEPS_AT_ONCE)
            at_once, is_stopping = self._ranks.from_first(wanted), any(self._ranks.from_all(should_stop()))
            loss, steps = sum(losses.tolist(), self._recent_loss[0]), self._recent_loss[1] + count
            is_regular = self.step % report_every == 0
            self._recent_loss = (0.0, 0) if is_regular else (loss, steps)
            progress = Progress(
                self.step, loss / steps, count * self.recipe.batch * self.size.context / seconds, None
            )
            yield self._keep(progress, is_regular, is_stopping or self.step == total)

    def _keep(self, progress: Progress, is_regular: bool, is_last: bool) -> Progress:
        """Logs and saves if it is time to."""
        is_first, is_reported = self._ranks.is_first, is_regular or is_last
        is_overdue = self._ranks.from_first(
            is_first and time.monotonic() - self._save.last > _MOST_SECONDS_UNSAVED
        )
        if not is_reported and not is_overdue:
            return progress
        val_loss = self.trainer.validation_loss(self._held_out)
        if not math.isfinite(val_loss):
            raise self._diverged(self.step)
        if is_first and is_reported:  # before the checkpoint, so that a finished run never lacks its line
            self._log.add(self.step, progress.train_loss, val_loss)
        if is_first:
            self._save(is_due=is_last or is_overdue)
            self._plot(is_due=is_last)
        return progress._replace(val_loss=val_loss) if is_reported else progress

    def _finite(self, losses: Any) -> Any:
        if not np.isfinite(losses).all():
            raise self._diverged(self.step + 1 + int(np.isfinite(losses).argmin()))
        return losses

    def _diverged(self, step: int) -> ck.CaulkError:
        kept = (
            f"The checkpoint of step {self.saved_step:,} is unchanged."
            if self.saved_step
            else "Nothing was saved."
        )
        return ck.CaulkError(
            f"the loss became NaN or infinite at step {step:,}", hint=f"{kept} Try a lower --learning-rate."
        )

    def _write_checkpoint(self) -> None:
        state = State(*(each.numpy() for each in self.trainer.state))
        if not all(np.isfinite(each).all() for each in state):
            raise self._diverged(self.step)
        save_checkpoint(
            self._folder,
            replace(self._unchanging, step=self.step, state=state, recent_loss=self._recent_loss),
        )
        self.saved_step = self.step
