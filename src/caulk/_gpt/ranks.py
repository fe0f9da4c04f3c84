"""The processes that train one model together: one alone, or those that `mpirun` started."""

import os
import time
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

import caulk as ck
from caulk._errors import InputError, UnsupportedError
from caulk._runtime.drivers.discovery import slowness

_T = TypeVar("_T")
_SECONDS_OF_SPINNING = 0.002
_COUNT_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")


class Ranks:
    def __init__(self, world: Any = None, local_index: int = 0) -> None:
        self._world, self._local_index = world, local_index
        self.index: int = 0 if world is None else world.rank
        self.count: int = 1 if world is None else world.size

    @property
    def is_first(self) -> bool:
        return self.index == 0

    def share(self, batch: int) -> range:
        """The rows of a batch that are this rank's."""
        if batch < self.count:
            raise InputError(
                f"a batch of {batch} cannot be shared among {self.count} ranks", hint="Raise --batch."
            )
        return range(batch * self.index // self.count, batch * (self.index + 1) // self.count)

    def sum(self, values: NDArray[Any]) -> NDArray[Any]:
        if self._world is None:
            return values
        total = np.empty_like(values)
        self._met().Allreduce(values, total)
        return total

    def from_first(self, value: _T) -> _T:
        return value if self._world is None else self._met().bcast(value)

    def from_all(self, value: _T) -> list[_T]:
        return [value] if self._world is None else self._met().allgather(value)

    def _met(self) -> Any:
        """The ranks, once all have come. MPI's own waits spin, taking a core from a slower rank."""
        meeting, patience = self._world.Ibarrier(), time.perf_counter() + _SECONDS_OF_SPINNING
        while not meeting.Test():
            if time.perf_counter() > patience:
                time.sleep(_SECONDS_OF_SPINNING)
        return self._world

    def abort(self) -> None:
        """Ends every rank, since the others would wait for this one for ever."""
        if self._world is not None:
            self._world.Abort(1)

    def device(self, specs: str | None, profile: str | None) -> ck.Device:
        """Ranks take turns at a comma-separated list, or else at their machine's GPUs."""
        if self._world is None:
            return ck.device(specs, profile)
        if specs := specs or os.environ.get("CAULK_DEVICE"):
            listed = specs.split(",")
            return ck.device(listed[self.index % len(listed)], profile)
        gpus = distinct_gpus(ck.devices())
        return ck.device(gpus[self._local_index % len(gpus)] if gpus else None, profile)


def distinct_gpus(devices: list[Any]) -> list[Any]:
    """Each GPU once, under the best of the back ends that list it."""
    found: list[Any] = []
    for info in sorted((each for each in devices if each.kind != "cpu"), key=slowness):
        others = (each for each in found if each.backend != info.backend)
        if not any(_is_same_card(each, info) for each in others):
            found.append(info)
    return found


def _is_same_card(a: Any, b: Any) -> bool:
    return bool(a.pci_address == b.pci_address if a.pci_address and b.pci_address else a.vendor == b.vendor)


def launched_ranks() -> Ranks:
    announced = max(
        int(value) if (value := os.environ.get(name, "")).isdigit() else 0 for name in _COUNT_VARIABLES
    )
    if announced == 1 or (not announced and "PMIX_RANK" not in os.environ):
        return Ranks()
    try:
        from mpi4py import MPI
        from mpi4py.util.pkl5 import Intracomm
    except (ImportError, RuntimeError) as error:
        raise UnsupportedError(
            f"mpi4py cannot be loaded: {str(error).splitlines()[0]}",
            hint="Training under mpirun needs Caulk's `mpi` extra, and an MPI library that mpi4py can load.",
        ) from None
    if MPI.COMM_WORLD.size < announced:
        raise UnsupportedError(
            f"mpirun started {announced} ranks, but they cannot see each other",
            hint="Use the mpirun of the MPI library that mpi4py loads.",
        )
    return Ranks(Intracomm(MPI.COMM_WORLD), MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED).rank)
