"""The base of passes that need to know where an item is."""

from caulk._ir.contents import Contents
from caulk._ir.nodes import Module, Value, Variable
from caulk._ir.rewrite import Rewriter
from caulk._ir.types import U32, Pointer, Type, Vector

TRIPLE = Vector(U32, 3)


class BuiltinReader(Rewriter):
    """Reads built-ins through the module's own variables, because each may be declared only once."""

    def __init__(self) -> None:
        super().__init__()
        self._inputs: dict[str, Variable] = {}

    def run(self, module: Module, contents: Contents) -> Module:
        self._inputs = {each.builtin: each for each in contents.variables if each.builtin}
        return super().run(module, contents)

    def builtin(self, name: str, type: Type = U32) -> Value:
        variable = self._inputs.setdefault(name, Variable(Pointer("Input", type), name, (("BuiltIn", name),)))
        return self.builder.bitcast(self.builder.load(self.value(variable)), type)
