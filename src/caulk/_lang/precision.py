"""Type inference for the weak floats that vary on the device.

Weak floats that are computed from each other, compared, or held by one name share a type: the widest float
that any of them meets. That use may come last, so a translation assumes a type for each, notes what they
meet, and is done again if it assumed wrongly. Assumptions only widen, so this ends, and a kernel whose floats
are all float32 is translated once.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import reduce
from typing import NamedTuple, TypeVar

from caulk._errors import CompileError
from caulk._lang import dtypes
from caulk._lang.dtypes import BOOL, FLOAT32, FLOAT64, DType

T = TypeVar("T")


class TypeVariable(NamedTuple):
    """The type of a weak float. `widest` is what it is assumed to meet; bool, which promotes to anything,
    stands for at most one type, of at most 32 bits."""

    number: int
    widest: DType

    @property
    def dtype(self) -> DType:
        """The type that it is computed in."""
        return FLOAT64 if self.widest == FLOAT64 else FLOAT32


class Inference:
    """`uses` pairs a variable's number with another's, or with a dtype. Whoever discards code drops its."""

    def __init__(self) -> None:
        self.uses: list[tuple[int, int | DType]] = []
        self._numbers: dict[Hashable, int] = {}
        self._assumed: dict[int, DType] = {}

    def variable(self, origin: Hashable) -> TypeVariable:
        """`origin` says where a weak float arises, in the same terms in every translation."""
        number = self._numbers.setdefault(origin, len(self._numbers))
        return TypeVariable(number, self._assumed.get(number, BOOL))

    def unify(self, a: TypeVariable, b: TypeVariable) -> TypeVariable:
        self.uses.append((a.number, b.number))
        return TypeVariable(a.number, dtypes.promote(a.widest, b.widest))

    def meet(self, variable: TypeVariable, dtype: DType) -> None:
        self.uses.append((variable.number, dtype))

    def revise(self) -> bool:
        """Widens the assumptions to what the uses call for, and says whether any changed."""
        linked: dict[int, set[int]] = defaultdict(set)
        met: dict[int, set[DType]] = defaultdict(set)
        for number, other in self.uses:
            if isinstance(other, int):
                linked[number].add(other)
                linked[other].add(number)
            else:
                met[number].add(other)
        self.uses.clear()
        before, pending = dict(self._assumed), {*met, *linked}
        while pending:
            members = [pending.pop()]
            for member in members:
                members += (reached := linked[member] & pending)
                pending -= reached
            assumed = {before[each] for each in members if each in before}
            found = assumed.union(*(met[each] for each in members))
            if assumed or len(found) > 1 or FLOAT64 in found:
                self._assumed.update(dict.fromkeys(members, reduce(dtypes.promote, found)))
        return self._assumed != before


def with_inference(translate: Callable[[Inference], T], inference: Inference | None = None) -> T:
    """Runs a translation until the types that it assumed are those that it found."""
    inference = inference or Inference()
    while True:
        try:
            result = translate(inference)
        except CompileError:  # which a wrong assumption may have caused
            if not inference.revise():
                raise
        else:
            if not inference.revise():
                return result
