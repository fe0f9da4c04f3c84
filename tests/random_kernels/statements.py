"""Random statements. Running one gives None, or the keyword with which it jumped."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from random_kernels import meaning
from random_kernels.expressions import Expressions, combined, converted, named
from random_kernels.meaning import BOOL, FLOATS

_INT32 = np.dtype(np.int32)
_RANGES = {
    "3": lambda bound: (3,),
    "{}": lambda bound: (bound,),
    "{}, 8, 3": lambda bound: (bound, 8, 3),
    "{}, 0, -2": lambda bound: (bound, 0, -2),
    "0, 9, {} + 1": lambda bound: (0, 9, bound + 1),
}


class Statement(NamedTuple):
    lines: list[str]
    run: Callable  # of the item's names


def sequence(statements):
    def run(names):
        return next(filter(None, (each.run(names) for each in statements)), None)

    return Statement([line for each in statements for line in each.lines], run)


def indented(statement):
    return ["    " + line for line in statement.lines]


class Statements(Expressions):
    def __init__(self, random, dtypes):
        super().__init__(random, dtypes)
        self.tolerances = {dtype: [0, 0] for dtype in dtypes}  # for each row of each array, in ulp
        self._loops = 0

    def kernel_body(self):
        statements = []
        for index, dtype in enumerate([*self.dtypes, self.dtypes[0]]):
            statements.append(self._assign(f"v{index}", self.of(dtype, 1)))
            self.variables[f"v{index}"] = dtype
        statements += [self._block(2), self._block(1)]
        statements += [self._store(dtype, named(name)) for name, dtype in self.variables.items()]
        statements += [self._store(dtype, *self.rounded(dtype)) for dtype in self.dtypes if dtype in FLOATS]
        return sequence(statements)

    def _block(self, depth):
        forms = [self._update] * 3 + [self._output, self._through_private, self._swap]
        forms += [self._branch, self._branch, self._for, self._for, self._while] * (depth > 0)
        statements = [self.pick(forms)(depth - 1) for _ in range(self.pick((1, 1, 2)))]
        if self.chance(0.5 if self._loops else 0.03):
            statements.insert(self.pick((0, 1)), self._jump())
        return sequence(statements)

    def _assign(self, name, value):
        return Statement(
            [f"{name} = {value.text}"], lambda names: names.update({name: value.evaluate(names)})
        )

    def _store(self, dtype, value, tolerance=0):
        array, row = f"a_{dtype}", len(self.tolerances[dtype])
        self.tolerances[dtype].append(tolerance)

        def run(names):
            names[array][row, names["i"]] = meaning.convert(value.evaluate(names), dtype)

        return Statement([f"{array}[{row}, i] = {value.text}"], run)

    def _update(self, _):
        name, dtype = self.pick(self.variables.items())
        return self._assign(name, self.of(dtype, 2))

    def _output(self, _):
        return self._store(self.pick(self.dtypes), self.of(self.pick(self.dtypes), 2))

    def _swap(self, _):
        first, dtype = self.pick(self.variables.items())
        second, other = self.pick(self.variables.items())
        values = converted(named(second), dtype), converted(named(first), other)

        def run(names):
            names[first], names[second] = (each.evaluate(names) for each in values)

        return Statement([f"{first}, {second} = {values[0].text}, {values[1].text}"], run)

    def _through_private(self, _):
        name, dtype = self.pick(self.variables.items())
        first, second, index = self.of(dtype, 1), self.of(dtype, 0), self._small(1)
        chosen = combined("{} {} {}", lambda a, b, at: (a, b)[at], first, second, index)
        cells = f"cells_{dtype}"
        lines = [f"{cells}[0], {cells}[1] = {first.text}, {second.text}", f"{name} = {cells}[{index.text}]"]
        return Statement(lines, self._assign(name, chosen).run)

    def _small(self, mask):
        return combined(f"{{}} & {mask}", lambda x: int(x) & mask, self.of(_INT32, 0))

    def _jump(self):
        keyword = self.pick(("break", "continue") * 4 * bool(self._loops) + ("return",))
        condition = self.of(BOOL, 1)
        lines = [f"if {condition.text}:", f"    {keyword}"]
        return Statement(lines, lambda names: keyword if condition.evaluate(names) else None)

    def _branch(self, depth):
        arms = [(self.of(BOOL, 1), self._block(depth)) for _ in range(self.pick((1, 1, 2)))]
        otherwise = self._block(depth) if self.chance(0.5) else Statement(["pass"], lambda names: None)
        lines = []
        for condition, body in arms:
            lines += [f"{'elif' if lines else 'if'} {condition.text}:", *indented(body)]

        def run(names):
            return next((body for condition, body in arms if condition.evaluate(names)), otherwise).run(names)

        return Statement([*lines, "else:", *indented(otherwise)], run)

    def _loop(self, depth, counter, heading, values):
        self.counters.append(counter)
        self._loops += 1
        body = self._block(depth)
        self._loops -= 1
        self.counters.pop()

        def run(names):
            for value in values(names):
                names[counter] = value
                if (jump := body.run(names)) in ("break", "return"):
                    return jump if jump == "return" else None
            return None

        return Statement([*heading, *indented(body)], run)

    def _for(self, depth):
        counter, bound = f"k{self._loops}", self._small(7)
        template, bounds = self.pick(_RANGES.items())
        heading = [f"for {counter} in range({template.format(bound.text)}):"]
        return self._loop(depth, counter, heading, lambda names: range(*bounds(bound.evaluate(names))))

    def _while(self, depth):
        counter, bound = f"w{self._loops}", self._small(3)
        heading = [f"{counter} = int({bound.text})", f"while {counter} > 0:", f"    {counter} -= 1"]
        return self._loop(depth, counter, heading, lambda names: reversed(range(bound.evaluate(names))))
