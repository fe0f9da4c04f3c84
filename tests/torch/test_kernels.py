"""A user's own kernels and array functions, on PyTorch's tensors."""

import runpy
from typing import NamedTuple

import numpy as np
import pytest
import support
import torch
from torch.testing import assert_close

import caulk as ck
from caulk import ops


@ck.kernel
def double(source, result):
    result[ck.global_id(0)] = 2 * source[ck.global_id(0)]


class Pair(NamedTuple):
    source: object
    result: object


@ck.kernel
def double_pair(pair):
    pair.result[ck.global_id(0)] = 2 * pair.source[ck.global_id(0)]


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        double.over(len(x))(x, result := torch.empty_like(x))
        return result

    @staticmethod
    def backward(ctx, gradient):
        return Double.apply(gradient)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_a_kernel_writes_to_views_in_place(dtype, caulk_device):
    x = torch.arange(12).reshape(3, 4).to("caulk", dtype)
    for _ in range(3):  # the later launches take a shortcut
        double.over(3)(x[:, 1], x[:, 1])
    assert x.tolist() == [[0, 8, 2, 3], [4, 40, 6, 7], [8, 72, 10, 11]]


def test_every_way_of_passing_a_tensor(caulk_device):
    import caulk.torch

    x = torch.nn.Parameter(torch.ones(2, device="caulk"))
    double.over(2)(result=x, source=x)
    double_pair.over(2)(Pair(x, x))
    double.over(2)(caulk.torch.as_array(x), x)
    double.over(2)(x, host := np.zeros(2, np.float32))
    assert (x.tolist(), host.tolist()) == ([8, 8], [16, 16])
    assert double.compile("pi5", x, x).code == double.compile("pi5", host, host).code


def test_tensors_that_a_kernel_cannot_take(caulk_device, other_device):
    x = torch.ones(2, device="caulk")
    with pytest.raises(TypeError, match=r'result must be an array.*\.to\("caulk"\)'):
        double.over(2)(x, x.cpu())
    with pytest.raises(ValueError, match="involves both"):
        double.over(2)(x, x.to(other_device))
    with pytest.raises(ValueError, match="no memory of its own"):
        torch.vmap(lambda row: double.over(2)(row, x))(x[None])


def test_arrays_and_tensors_share_memory(caulk_device):
    from caulk.torch import as_array, as_tensor

    x = torch.zeros(2, 3, device="caulk")
    as_array(x.T[1:])[0] = 5
    ck.from_dlpack(x)[1, 2] = 7
    assert x.tolist() == [[0, 5, 0], [0, 5, 7]]
    array = as_array(x).device.array(np.arange(6).reshape(2, 3))
    column = as_tensor(array[:, 1])
    column.neg_()
    assert array.numpy().tolist() == [[0, -1, 2], [3, -4, 5]]
    del array
    torch.zeros(2, 3, dtype=torch.int64, device="caulk")  # which would take that memory, were it free
    assert (column.device, column.tolist()) == (caulk_device, [-1, -4])


def test_what_cannot_be_shared(caulk_device):
    from caulk.torch import as_array, as_tensor

    with pytest.raises(ValueError, match="this tensor is on cpu"):
        as_array(torch.ones(1))
    with pytest.raises(TypeError, match="not ndarray"):
        as_array(np.ones(1))
    with pytest.raises(TypeError, match="not ndarray"):
        as_tensor(np.ones(1))
    with pytest.raises(NotImplementedError, match=r"has no .*mass.* tensors"):
        as_tensor(ck.device("check").empty(1, np.dtype([("mass", np.float32)])))
    with pytest.raises(ValueError, match="backwards"):
        as_tensor(as_array(torch.ones(2, device="caulk"))[::-1])


@pytest.mark.filterwarnings("error:Dynamo")  # as it warns when it meets the insides of Caulk
def test_the_compiler_stops_at_a_launch_and_goes_on_after_it(caulk_device):
    from caulk.torch import as_array, as_tensor

    def function(x):
        return (Double.apply(x.sin()) * as_tensor(ops.exp(as_array(x)))).sum()

    def backend(graph, inputs):
        nodes.extend(node for node in graph.graph.nodes if node.op.startswith("call"))
        return torch._dynamo.lookup_backend("caulk")(graph, inputs)

    x, nodes = torch.rand(4, requires_grad=True), []
    (found,) = torch.autograd.grad(torch.compile(function, backend=backend)(x.to("caulk")), x)
    assert_close(found, 2 * x.cos() * x.exp())
    assert {"sin", "sum"} <= {node.target for node in nodes}


def test_the_example_of_an_operator(caulk_device, capsys):
    runpy.run_path(str(support.ROOT / "examples/pytorch/custom_operator.py"), run_name="__main__")
    assert "eager and compiled" in capsys.readouterr().out
