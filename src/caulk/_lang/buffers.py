"""The variables through which a kernel sees its buffers."""

from caulk._ir.nodes import Variable
from caulk._ir.types import Array, Member, Pointer, Struct, Type, natural_size
from caulk._lang.values import Storage


def view_of(storage: Storage, element: Type) -> Variable:
    """A shared or private array has its one view from the start. A buffer gets each when first needed."""
    if element not in storage.views:
        block = Struct([Member(Array(element, None, natural_size(element)), 0)], (("Block",),))
        storage.views[element] = Variable(Pointer(storage.space, block), storage.name)
    return storage.views[element]
