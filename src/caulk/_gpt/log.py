"""A run's `log.jsonl`, and the plot of it."""

import io
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from caulk._system.files import explaining, write_file


class Log:
    def __init__(self, folder: Path, last_step: int) -> None:
        """Forgets what a killed run logged after `last_step`, since those steps will be taken again."""
        self._folder, self._path = folder, folder / "log.jsonl"
        self.entries: list[dict[str, Any]] = []
        with explaining(f"{self._path} cannot be read"):
            old = self._path.read_bytes() if self._path.exists() else b""
        for line in old.splitlines():
            with suppress(ValueError, LookupError, TypeError, RecursionError):  # a kill can cut a line short
                entry = json.loads(line)
                has_losses = all(isinstance(entry[key], int | float) for key in ("train_loss", "val_loss"))
                if entry["step"] <= last_step and has_losses:
                    self.entries.append(entry)
        if (kept := b"".join(map(_line, self.entries))) != old:
            write_file(self._path, kept)

    def add(self, step: int, train_loss: float, val_loss: float) -> None:
        self.entries.append({"step": step, "train_loss": train_loss, "val_loss": val_loss})
        with explaining(f"{self._path} cannot be written"), self._path.open("ab") as file:
            file.write(_line(self.entries[-1]))

    def plot(self) -> None:
        from matplotlib.figure import Figure

        figure, image = Figure(figsize=(7, 4), layout="constrained"), io.BytesIO()
        axes, steps = figure.subplots(), [entry["step"] for entry in self.entries]
        for key, label in (("train_loss", "training"), ("val_loss", "validation")):
            losses = [entry[key] for entry in self.entries]
            axes.plot(steps, losses, marker="." if len(steps) < 50 else "", label=label)
        axes.set(xlabel="step", ylabel="loss (nats a token)")
        axes.grid(alpha=0.3)
        axes.legend()
        figure.savefig(image, format="png", dpi=120)
        write_file(self._folder / "loss.png", image.getvalue())


def _line(entry: dict[str, Any]) -> bytes:
    return json.dumps(entry).encode() + b"\n"
