"""A sample of ONNX's own node tests, with one for each operator. tools/onnx_node_tests.py runs them all."""

import onnx
import pytest
import support
from onnx_node_cases import load_cases, outcome

import caulk as ck
from caulk.onnx import backend


def first_of_each_operator():
    found = {}
    for case in load_cases().values():
        if "expanded" not in case.name:
            found.setdefault(case.model.graph.node[-1].op_type, case)
    return list(found.values())


def assert_none_fail(cases, device):
    outcomes = {case.name: outcome(case, device) for case in cases}
    assert not {name: reason for name, (kind, reason) in outcomes.items() if kind == "failed"}
    assert sum(kind == "passed" for kind, _ in outcomes.values()) >= 0.85 * len(cases)


def test_each_operator_under_the_pi_profile():
    device = ck.device(support.require_device(support.SOFTWARE["lavapipe"]), "pi5")
    assert_none_fail(first_of_each_operator(), device)


@pytest.mark.parametrize("gpu", support.gpu_specs() or [support.SOFTWARE["swiftshader"]])
def test_some_operators_on_other_drivers(gpu):
    assert_none_fail(first_of_each_operator()[::8], ck.device(support.require_device(gpu)))


def test_the_back_end_runs_a_bare_node(any_device):
    results = backend.run_node(onnx.helper.make_node("Sub", ["a", "b"], ["c"]), [[5, 7], [1, 2]], any_device)
    assert results["c"].tolist() == [4, 5]


def test_the_back_end_says_what_it_supports(any_device):
    assert backend.supports_device(any_device.spec)
    assert not backend.supports_device("abacus")
    assert backend.is_compatible(load_cases()["test_add"].model)
    assert not backend.is_compatible(load_cases()["test_string_concat"].model)
