"""The whole way from a kernel's source to code that a driver takes."""

import os
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from caulk._ir.nodes import Variable
from caulk._ir.printer import print_module
from caulk._ir.types import decoration
from caulk._lang.grid import Geometry
from caulk._lang.nesting import deep_stack
from caulk._lang.translate import (
    SPILL_SLOT,
    ArrayParameter,
    ConstParameter,
    Program,
    ScalarParameter,
    Translation,
    translate,
)
from caulk._lang.values import rebuild_tuple
from caulk._runtime.drivers.interface import Executable
from caulk._runtime.submission import timeline
from caulk._system.files import explaining
from caulk._system.interpreter import compiling
from caulk._system.settings import is_debugging
from caulk._target import Target

_SUFFIXES = {"spirv": "spv", "opencl": "cl", "cuda": "cu", "wgsl": "wgsl"}


class CompiledKernel:
    """A kernel compiled for one target and one set of argument types.

    `code` is a SPIR-V binary, or OpenCL C, CUDA C++ or WGSL source; on `check`, the IR. `emulated` names
    the features that the kernel uses and the target lacks.
    """

    @compiling
    @deep_stack()
    def __init__(self, name: str, translation: Translation, target: Target) -> None:
        # Here, because a process that finds all of its kernels in the cache never needs these.
        from caulk._codegen.cuda import CudaPrinter
        from caulk._codegen.opencl import OpenCLPrinter
        from caulk._codegen.wgsl.printer import WgslPrinter
        from caulk._lower.pipeline import lower_kernel
        from caulk._spirv.exporter import export_module

        assert translation.module is not None
        started = time.perf_counter()
        spill_binding = translation.slots.index(SPILL_SLOT) if SPILL_SLOT in translation.slots else None
        lowered = lower_kernel(translation.module, target, spill_binding)
        size = decoration(lowered.module.entry_points[0].modes, "LocalSize")
        self.code: bytes | str
        if target.interpreted:
            self.code, entry, dynamic_shared = print_module(lowered.module), "main", 0
        elif target.language == "spirv":
            self.code, entry, dynamic_shared = export_module(lowered.module), "main", 0
        elif target.language == "wgsl":
            self.code, entry, dynamic_shared = WgslPrinter(lowered.module).print(), "main", 0
        else:
            printer = (CudaPrinter if target.language == "cuda" else OpenCLPrinter)(lowered.module, name)
            self.code, entry, dynamic_shared = printer.print(), printer.entry, printer.dynamic_shared_bytes
        self.emulated: tuple[str, ...] = tuple(map(str, lowered.emulated))
        self.target = target
        self._name = name
        self._module = lowered.module
        self._executable = Executable(
            entry,
            self.code,
            len(translation.slots) + translation.scalars_in_buffer,
            0 if translation.scalars_in_buffer else translation.scalar_bytes,
            translation.scalars_in_buffer,
            size[0] if size else None,
            dynamic_shared,
            frozenset(lowered.needs),
            name,
            _buffer_names(lowered.contents.variables),
            lowered.module if target.interpreted else None,
            lowered.spilled_bytes,
            lowered.is_serial,
            tuple(lowered.warnings),
        )
        timeline.note_compile(f"lower {name}", started, target=target.name, emulated=self.emulated)

    @property
    @deep_stack()
    def ir(self) -> str:
        """The IR after lowering, as text for people; its form may change."""
        return print_module(self._module)

    def __repr__(self) -> str:
        return f"<CompiledKernel {self._name} for {self.target.name}>"


def warn_of_slowness(executable: Executable) -> None:
    for each in executable.warnings:
        warnings.warn(f"the kernel {executable.name}: {each}", RuntimeWarning, stacklevel=1)


def dump_module(name: str, code: bytes | str, language: str) -> None:
    """Honours CAULK_DUMP, for a module that is about to be handed to a driver."""
    if not (folder := os.environ.get("CAULK_DUMP")):
        return
    data = code.encode() if isinstance(code, str) else code
    with explaining(f"CAULK_DUMP names {folder}, which cannot be written to"):
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, f"{name.strip('_')}-{timeline.variant_of(data)}.{_SUFFIXES[language]}").write_bytes(data)


def _buffer_names(variables: list[Variable]) -> tuple[str, ...]:
    bound = {found: each.name for each in variables if (found := decoration(each.decorations, "Binding"))}
    return tuple(bound[binding] for binding in sorted(bound))


def surplus_slots(translation: Translation, sizes: Sequence[int], target: Target) -> list[int]:
    """The slots that must share one buffer for the bindings to suffice: the smallest, and none if they do."""
    excess = len(translation.slots) - target.limits.storage_buffers
    movable = sorted((slot for slot in translation.slots if slot >= 0), key=sizes.__getitem__)
    return movable[: excess + 1] if excess > 0 else []


def translate_for_absent_device(
    program: Program, parameters: dict[str, Any], values: list[Any], geometry: Geometry, target: Target
) -> Translation:
    """Translates as a launch on that hardware would, where surplus arrays would share a buffer."""
    grid = (geometry.group, (0,) * len(geometry.group), geometry.group)
    translation = translate(program, parameters, values, geometry, grid, target, debug=is_debugging())
    surplus = surplus_slots(translation, range(len(values)), target)
    if not surplus:
        return translation

    def share(parameter: Any) -> Any:
        if isinstance(parameter, ArrayParameter):
            moved = parameter._replace(slot=surplus[0], type=parameter.type._replace(has_offset=True))
            return moved if parameter.slot in surplus else parameter
        is_leaf = isinstance(parameter, ScalarParameter | ConstParameter)
        return parameter if is_leaf else rebuild_tuple(parameter, list(map(share, parameter)))

    parameters = {name: share(parameter) for name, parameter in parameters.items()}
    return translate(program, parameters, values, geometry, grid, target, debug=is_debugging())
