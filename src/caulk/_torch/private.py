"""All use of PyTorch's private interfaces, which may change in any release."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial, partialmethod
from typing import Any, NamedTuple

import torch
from torch._decomp import decomposition_table, get_decompositions
from torch.utils import _python_dispatch, _pytree

from caulk._errors import UnsupportedError
from caulk._torch import unfailing

NAME = "caulk"
Operator = Any  # one overload
DispatchMode: Any = _python_dispatch.TorchDispatchMode
map_leaves, flatten, unflatten = _pytree.tree_map, _pytree.tree_flatten, _pytree.tree_unflatten
aten, prims = torch.ops.aten, torch.ops.prims
Generator: Any = torch._C.Generator  # whatever `torch.Generator` has become

_KIND = torch._C._autograd.DeviceType.PrivateUse1
_Key = torch._C.DispatchKey
_CPU = torch._C.DispatchKeySet(_Key.CPU)
_AUTOCAST = torch._C.DispatchKeySet(_Key.AutocastPrivateUse1)
_alias = aten.alias.default._handle.redispatch_boxed
_set = aten.set_.source_Storage_storage_offset._handle.redispatch_boxed
_NUMBER_TYPES = {"Tensor", "float", "number", "Optional[number]", "List[number]"}


# Operators


class Parameter(NamedTuple):
    name: str
    type: str
    is_written: bool
    is_keyword: bool
    default: Any

    @property
    def takes_numbers(self) -> bool:
        """Whether a number in its place is an operand, rather than a size or an option."""
        return self.type in _NUMBER_TYPES


@cache
def parameters_of(op: Operator) -> tuple[Parameter, ...]:
    return tuple(
        Parameter(each.name, str(each.type), each.is_write, each.kwarg_only, each.default_value)
        for each in op._schema.arguments
    )


def count_results(op: Operator) -> int:
    return len(op._schema.returns)


def name_of(op: Operator) -> str:
    """Without its namespace and its overload."""
    return str(op._opname)


def is_operator(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def is_higher_order(target: Any) -> bool:
    return isinstance(target, torch._ops.HigherOrderOperator)


def overloads(packet: Any) -> list[Operator]:
    """Those that the dispatcher has: TorchScript adds more, for numbers and lists."""
    found = [packet] if is_operator(packet) else [getattr(packet, name) for name in packet.overloads()]
    return [op for op in found if torch._C._dispatch_has_kernel(op.name())]


def operators_in(namespace: str) -> Iterator[Operator]:
    for full_name in torch._C._dispatch_get_all_op_names():
        if full_name.startswith(f"{namespace}::"):
            name, _, overload = full_name.partition("::")[2].partition(".")
            yield getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")


def _kernel(op: Operator, key: Any) -> Callable[..., Any] | None:
    if not torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key):
        return None
    return lambda *args, **kwargs: op._op_dk(key, *args, **kwargs)


def expansion(op: Operator) -> Callable[..., Any] | None:
    """For an operator that is only shorthand for others, which autograd sees in its place."""
    return _kernel(op, _Key.CompositeImplicitAutograd)


def composite(op: Operator) -> Callable[..., Any] | None:
    """PyTorch's kernel for every device, where it has one that is made of other operators."""
    keys = _Key.CompositeExplicitAutograd, _Key.CompositeExplicitAutogradNonFunctional
    return _kernel(op, keys[0]) or _kernel(op, keys[1])


def decomposition(op: Operator) -> Callable[..., Any] | None:
    """PyTorch's rewriting of an operator for compilers."""
    return decomposition_table.get(op)  # type: ignore[no-any-return]


def has_kernel(op: Operator, key: str) -> bool:
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def borrowed(op: Operator) -> Callable[..., Any]:
    """The CPU's kernel, for an operator that does not touch the elements."""
    return partial(op._handle.redispatch_boxed, _CPU)


def settings() -> tuple[torch.dtype, str]:
    """Those that change what an operator does: the default dtype, and the precision of float32 products."""
    return torch.get_default_dtype(), torch._C._get_fp32_precision_getter("cuda", "matmul")


def current_mode() -> Any:
    return _python_dispatch._get_current_dispatch_mode()


def outside_current_mode() -> AbstractContextManager[Any]:
    return _python_dispatch._pop_mode_temporarily()  # type: ignore[no-any-return]


@contextmanager
def without_modes() -> Iterator[None]:
    with torch._C.DisableTorchFunction(), _python_dispatch._disable_current_modes():
        yield


@contextmanager
def plain_dispatch() -> Iterator[None]:
    """As within a device's kernel: with no autograd, autocast or modes of the user's."""
    with torch._C._AutoDispatchBelowADInplaceOrView(), torch._C._DisableAutocast(), without_modes():
        yield


def below_autocast() -> AbstractContextManager[Any]:
    return torch._C._ExcludeDispatchKeyGuard(_AUTOCAST)  # type: ignore[no-any-return]


def has_memory(tensor: torch.Tensor) -> bool:
    return bool(torch._C._has_storage(tensor))


def version_of(tensor: torch.Tensor) -> int:
    """Counts the writes to it."""
    return tensor._version  # type: ignore[no-any-return]


def refuse_to_compile(function: Callable[..., Any]) -> None:
    """Dynamo would otherwise trace a kernel that runs after a graph break, as if it were the user's code."""
    frames = torch._C._dynamo.eval_frame
    never = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(never, never))


def refuse_to_compile_packages(*names: str) -> None:
    """Dynamo ends its graph at a call into one of these, which then runs as usual."""
    from torch._dynamo import trace_rules

    for name in names:
        trace_rules.add(name)


def replace_generator(kind: type) -> None:
    """Dynamo keeps generators out of its graphs by their exact class, and would fail on this one."""
    from torch._dynamo.variables.script_object import TorchScriptObjectVariable as Variable

    theirs, torch.Generator = Variable.is_matching_cls, kind
    Variable.is_matching_cls = staticmethod(lambda cls: cls is not kind and theirs(cls))


# The compiler


def decompositions_of(operators: Sequence[Any]) -> dict[Any, Callable[..., Any]]:
    return dict(get_decompositions(operators))


def compile_with_autograd(
    graph: Any,
    inputs: Any,
    decompositions: dict[Any, Callable[..., Any]],
    compiler: Callable[..., Any],
    inference_compiler: Callable[..., Any],
    on_split: Callable[[Any, Any, int], None],
) -> Any:
    """`on_split` is told the forward graph, the backward one, and how many outputs are not only saved."""
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.partitioners import min_cut_rematerialization_partition as partition

    def split(joint: Any, joint_inputs: Any, *, num_fwd_outputs: int, **options: Any) -> Any:
        graphs = partition(joint, joint_inputs, num_fwd_outputs=num_fwd_outputs, **options)
        on_split(graphs[0], graphs[1], num_fwd_outputs)
        return graphs

    backend = aot_autograd(
        fw_compiler=compiler,
        inference_compiler=inference_compiler,
        partition_fn=split,
        decompositions=decompositions,
        keep_inference_input_mutations=True,
    )
    return backend(graph, inputs)


@contextmanager
def expanding_attention_as(attend: Callable[..., Any]) -> Iterator[None]:
    """While a graph is compiled, for every kind of device."""
    op = aten.scaled_dot_product_attention.default
    theirs = dict(op.py_kernels)
    op.py_kernels[_Key.CompositeImplicitAutograd] = attend
    op._dispatch_cache.clear()
    try:
        yield
    finally:
        op.py_kernels = theirs
        op._dispatch_cache.clear()


def typical_values(sizes: Sequence[Any]) -> list[int] | None:
    """What symbolic sizes were when the graph was traced, unless they depend on data."""
    found = [each if isinstance(each, int) else each.node.hint for each in sizes]
    return None if None in found else found


# The device


def _run_backward(theirs: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """In the caller's thread, since autograd has one of its own for only the first device."""
    try:
        with torch.autograd.set_multithreading_enabled(False):
            return theirs(*args, **kwargs)
    finally:
        unfailing.raise_what_was_set_aside()


def register_device(module: Any) -> None:
    from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

    if (taken := torch._C._get_privateuse1_backend_name()) != "privateuseone":
        raise UnsupportedError(f"PyTorch has room for one more kind of device, and {taken} has taken it")
    refuse_to_compile(unfailing.answers)
    refuse_to_compile(_run_backward)
    kind = unfailing.method_giving(_KIND)
    guard = type("Guard", (torch._C._acc.DeviceGuard,), {"type_": kind})()
    _setup_privateuseone_for_python_backend(NAME, module, device_guard=guard)
    run_backward = partial(_run_backward, torch.autograd.graph._engine_run_backward)
    torch.autograd._engine_run_backward = torch.autograd.graph._engine_run_backward = run_backward
    module._initialized = True  # or activation checkpointing would not replay the random numbers
    module._is_in_bad_fork = lambda: False


def answer_for_accelerator(**functions: Callable[..., Any]) -> None:
    """Replaces what `torch.accelerator` calls, which for a device written in Python fails or does nothing."""
    for name, function in functions.items():
        setattr(torch._C, f"_accelerator_{name}", function)


def supply_storages(allocate: Callable[[torch.device, int], torch.UntypedStorage]) -> None:
    """Replaces the methods that would use the allocator that the device lacks, or follow its addresses."""
    kind, base = torch.UntypedStorage, torch._C.StorageBase
    their_item = kind.__getitem__

    def construct(cls: Any, *args: Any, device: Any = None, **options: Any) -> Any:
        if device is None or torch.device(device).type != NAME:
            return base.__new__(cls, *args, **options, **({} if device is None else {"device": device}))
        if args and not isinstance(args[0], int):
            return kind(*args).to(device=torch.device(device))
        return allocate(torch.device(device), *args or [0])

    def new(self: Any) -> Any:
        return allocate(self.device, 0) if self.device.type == NAME else base.new(self)

    def write(self: Any, *args: Any) -> Any:
        return base._write_file(self.cpu() if self.device.type == NAME else self, *args)

    def read(self: Any, *args: Any) -> Any:
        if self.device.type != NAME:
            return base._set_from_file(self, *args)
        return self.copy_(base._set_from_file(kind(self.nbytes()), *args))

    def swap_bytes(self: Any, size: int) -> None:
        host = self.cpu() if self.device.type == NAME else self
        base._byteswap(host, size)
        if host is not self:
            self.copy_(host)

    def item(self: Any, index: Any) -> Any:
        if self.device.type == NAME and isinstance(index, slice):
            raise NotImplementedError(f"a {NAME} storage cannot be sliced; slice a tensor on it")
        return their_item(self, index)

    def resize(self: Any, size: int) -> Any:
        if self.device.type != NAME:
            return base.resize_(self, size)
        if size != self.nbytes():
            raise NotImplementedError(f"a {NAME} storage cannot be resized; resize a tensor on it")
        return self

    methods: dict[str, Any] = {
        "__new__": construct,
        "__getitem__": item,
        "new": new,
        "resize_": resize,
        "_byteswap": swap_bytes,
        "_write_file": write,
        "_set_from_file": read,
    }
    for name, method in methods.items():
        refuse_to_compile(method)
        setattr(kind, name, staticmethod(method) if method is construct else method)


def new_storage(address: int, device: torch.device, size: int) -> torch.UntypedStorage:
    return torch._C._construct_storage_from_data_pointer(address, device, size)


class _Wrapper(torch.Tensor):  # type: ignore[misc]
    """Only a subclass can be made on a device whose index is not 0."""

    __torch_dispatch__ = classmethod(lambda *_: NotImplemented)


@cache
def blank_tensors(device: torch.device, dtype: torch.dtype) -> list[torch.Tensor]:
    """For use outside inference mode, and within it."""
    blanks = []
    for is_inference in (False, True):
        with torch.inference_mode(is_inference), plain_dispatch():
            wrapper = torch.Tensor._make_wrapper_subclass(_Wrapper, (0,), device=device, dtype=dtype)
            blanks.append(_alias(_CPU, wrapper))
    return blanks


def new_tensor(
    blanks: list[torch.Tensor], storage: Any, offset: int, shape: Sequence[int], strides: Sequence[int]
) -> torch.Tensor:
    return _set(
        _CPU, _alias(_CPU, blanks[torch.is_inference_mode_enabled()]), storage, offset, shape, strides
    )


# Process groups


def lend_backend_to_cpu(group: Any) -> None:
    """A group that was given no back end has one for only the accelerator."""
    if (cpu := torch.device("cpu")) not in group._device_types:
        group._register_backend(cpu, group.BackendType.GLOO, group._get_backend(torch.device(NAME)))


def source_rank(work: Any) -> int:
    return int(work._source_rank())


def keep_reducers_flags_on_cpu() -> None:
    """`DistributedDataParallel` flags the parameters that it has used, in the only integers that it makes.

    It would copy them to the device through pinned memory, which a device written in Python lacks.
    """

    class IntegersOnCpu(DispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(self, op: Operator, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            options = kwargs or {}
            is_flags = options.get("dtype") == torch.int32 and options.get("device") is not None
            if is_flags and options["device"].type == NAME:
                options["device"] = torch.device("cpu")
            return op(*args, **options)

    def within(self: Any, theirs: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        with IntegersOnCpu():
            theirs(self, *args, **kwargs)

    reducer = torch.distributed.Reducer
    for name in ("__init__", "_set_static_graph"):
        setattr(reducer, name, partialmethod(within, getattr(reducer, name)))
