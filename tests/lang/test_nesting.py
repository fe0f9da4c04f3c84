"""Long chains run, and what nests past a limit is refused at its line."""

import sys

import numpy as np
import pytest
from support import define, require_device

import caulk as ck
from caulk._lang.statements import Frame

LINKS = 100  # lavapipe ignores the conditions of branches that are more than 80 deep
CHAINS = {
    "elif": ["if k < 0:", "    r = -1"]
    + [line for n in range(LINKS) for line in (f"elif x[{n}] == k:", f"    r = x[{n}] * {n}")]
    + ["else:", "    return 7", "return r"],
    "returns": [line for n in range(LINKS) for line in (f"t = x[{n}]", "if t == k:", f"    return t * {n}")]
    + ["return -1"],
    "if-else": ["return " + "".join(f"x[{n}] + 5 if x[{n}] == k else " for n in range(LINKS)) + "-1"],
    "or": ["return " + " or ".join(f"(x[{n}] == k) * {n}" for n in range(LINKS))],
    "and": ["return " + " and ".join(f"x[{n}] - k" for n in range(LINKS))],
    "jumps": ["r = 0", "for j in range(3):", "    if j == 2:", "        break"]
    + [
        line
        for n in range(LINKS)
        for line in (
            f"    elif x[{n}] == k + j:",
            f"        r += {n}",
            f"        {('continue', 'pass', 'break')[n % 3]}",
        )
    ]
    + ["    r += 1000", "return r"],
    "continues": ["r = 0", "for j in range(x[2]):"]
    + [line for n in range(LINKS) for line in (f"    if k + j == {n}: continue", f"    r += x[{n}]")]
    + ["    if k > 100: break", "return r"],
    "sum": ["return k" + "".join(f" + x[{n}]" if n < LINKS else " + k" for n in range(900))],
}


@ck.kernel
def apply(function: ck.Const, x, out):
    out[ck.global_id(0)] = function(x, ck.global_id(0))


def function_of(lines):
    return define("\n    ".join(["def f(x, k):", *lines]) + "\n")["f"]


def check(lines, device):
    function, x, out = function_of(lines), np.arange(LINKS, dtype=np.int32), np.zeros(LINKS + 2, np.int32)
    apply.over(len(out), device=device)(ck.func(function), x, out)
    assert out.tolist() == [function(x, k) for k in range(len(out))]


def nested_branches(depth):
    lines = [
        f"{' ' * n}{line}" for n in range(depth) for line in (f"if x[{n}] < k:", f" r += x[{n}] // k + 1")
    ]
    return ["r = 0", *lines, "return r"]


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("where", ["vulkan:llvmpipe", "check"])
def test_a_long_chain_runs(chain, where):
    check(CHAINS[chain], require_device(where))


def test_a_long_run_of_returns(native):
    lines = [line for n in range(LINKS) for line in (f"if i == {n}: return", "x[i] += 1")]
    kernel = define("\n    ".join(["def f(x):", "i = ck.global_id(0)", *lines]))["f"]
    x = np.zeros(LINKS + 1, np.int32)
    ck.kernel(kernel).over(len(x), device=native)(x)
    assert x.tolist() == list(range(len(x)))


@pytest.mark.webgpu("lavapipe")
def test_the_deepest_branches_run(native):
    check(nested_branches(64), native)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (nested_branches(65), "branches and loops nest more than 64 deep"),
        (["return k" + " + k" * 1100], "nest more than 1,000 deep"),
        (["return " + "-" * 1100 + "k"], "nest more than 1,000 deep"),
        (["if k == 0: k = 1", *(f"elif k == {n}: k = 1" for n in range(1100))], "nest more than 1,000 deep"),
    ],
    ids=["branches", "sum", "signs", "elif"],
)
def test_deeper_nesting_is_refused_at_its_line(lines, words):
    limit = sys.getrecursionlimit()
    with pytest.raises(ck.CompileError, match=words) as caught:
        check(lines, "check")
    assert caught.value.location.filename.startswith("<generated")
    assert sys.getrecursionlimit() == limit


@pytest.mark.parametrize(("calls", "terms", "words"), [(45, 1, "more than 40"), (5, 300, "more than 1,000")])
def test_nesting_counts_through_calls(calls, terms, words):
    source = "@ck.func\ndef f0(x, k): return k\n"
    source += "".join(
        f"@ck.func\ndef f{n + 1}(x, k): return f{n}(x, k){' + k' * terms}\n" for n in range(calls)
    )
    with pytest.raises(ck.CompileError, match=words):
        apply.over(1, device="check")(define(source)[f"f{calls}"], np.zeros(1), np.zeros(1))


def test_nested_loops_take_no_exponential_work(monkeypatch):
    depth, visits, visit = 14, [], Frame.on_For
    monkeypatch.setattr(Frame, "on_For", lambda *arguments: visits.append(1) or visit(*arguments))
    opening = [
        f"{' ' * n}{line}"
        for n in range(depth)
        for line in (f"s{n} = 0", f"for _ in range({1 + n % 5 // 4}):")
    ]
    closing = [f"{' ' * (n + 1)}s{n} += s{n + 1}" for n in reversed(range(depth))]
    check([*opening, f"{' ' * depth}s{depth} = x[3] + k", *closing, "return s0"], "check")
    assert len(visits) < 2 * depth**2
