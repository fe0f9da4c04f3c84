"""The benchmarks by name. Each is imported only when it is run."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from caulk._bench.measuring import Measurement
from caulk._errors import UnsupportedError
from caulk._runtime.array.device import Device

DEFAULT_MODEL = "hf:Xenova/all-MiniLM-L6-v2"


class Settings(NamedTuple):
    device: Device
    model: str


def _matmul(settings: Settings) -> Iterator[Measurement]:
    from caulk._bench import matmul

    return matmul.measure(settings.device)


def _shapes(settings: Settings) -> Iterator[Measurement]:
    from caulk._bench import matmul

    return matmul.measure_shapes(settings.device)


def _launch(settings: Settings) -> Iterator[Measurement]:
    from caulk._bench import launch

    return launch.measure(settings.device)


def _memory(settings: Settings) -> Iterator[Measurement]:
    from caulk._bench import memory

    return memory.measure(settings.device)


def _minilm(settings: Settings) -> Iterator[Measurement]:
    _require_onnx()
    from caulk._bench import minilm

    return minilm.measure(settings.device, settings.model)


def _eager(settings: Settings) -> Iterator[Measurement]:
    from caulk._bench import eager

    return eager.measure(settings.device)


def _start(settings: Settings) -> Iterator[Measurement]:
    _require_onnx()
    from caulk._bench import start

    return start.measure(settings.device, settings.model)


def _decode(settings: Settings) -> Iterator[Measurement]:
    _require_onnx()
    from caulk._bench import decode

    return decode.measure(settings.device)


def _require_onnx() -> None:
    try:
        import caulk.onnx  # noqa: F401
    except ImportError as error:
        raise UnsupportedError(str(error)) from None


def _gpt(settings: Settings) -> Iterator[Measurement]:
    from caulk._bench import gpt

    return gpt.measure(settings.device)


def _emulation(settings: Settings) -> Iterator[Measurement]:
    from caulk._bench import emulation

    return emulation.measure(settings.device)


def _spirv(settings: Settings) -> Iterator[Measurement]:
    from caulk._bench import spirv_lowering

    for instructions, seconds in spirv_lowering.measure():
        yield Measurement(f"lower {instructions:,} instructions", seconds, instructions / seconds, "a second")


def _layer(settings: Settings) -> Iterator[Measurement]:
    from caulk._bench import layer

    return layer.measure(settings.device)


def _check(settings: Settings) -> Iterator[Measurement]:
    from caulk._bench import checking

    return checking.measure()


BENCHMARKS: dict[str, Callable[[Settings], Iterator[Measurement]]] = {
    "matmul": _matmul,
    "shapes": _shapes,
    "launch": _launch,
    "eager": _eager,
    "memory": _memory,
    "minilm": _minilm,
    "start": _start,
    "decode": _decode,
    "gpt": _gpt,
    "emulation": _emulation,
    "spirv": _spirv,
    "layer": _layer,
    "check": _check,
}
