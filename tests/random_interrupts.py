"""Ctrl-C at a random point of some work leaves the same work, and other work, right afterwards."""

import gc
import itertools
import random
import sys
from functools import cache

import numpy as np
import onnx.parser

import caulk as ck
from caulk import ops
from caulk.onnx import InferenceSession

X = np.arange(24, dtype=np.float32).reshape(4, 6)
MODEL = """<ir_version: 10, opset_import: ["": 21]>
    g (float[n, 6] x, int64[2] at) => (float[2, 6] y) <int64 axis = {0}> {
        a = CumSum(x, axis) b = CumSum(a, axis) c = CumSum(b, axis) y = Gather(c, at) }"""


def _kernel(device):
    @ck.kernel
    def add(x, amount):
        assert amount > 0
        x[ck.global_id(0), ck.global_id(1)] += amount

    def work(x):
        add.over(x.shape)(array := device.array(x), 2)
        return array.numpy()

    return work, lambda x: x + 2


def _eager(device):
    return lambda x: (device.array(x) * 2 + 1).T.numpy(), lambda x: (x * 2 + 1).T


def _products(x):
    for _ in range(4):
        x = (x @ x.T % 7) @ x % 5
    return x


def _jit(device):
    jitted = ck.jit(_products, device=device)
    return lambda x: jitted(x).numpy(), _products


def _grad(device):
    slope = ck.grad(lambda x: ops.sum(x * x))
    return lambda x: slope(device.array(x)).numpy(), lambda x: 2 * x


def _recording(device):
    def work(x):
        array = device.array(x)
        with device.record() as recording:
            array += 1
        with device.timer():
            recording.replay()
            recording.replay()
        return array.numpy()

    return work, lambda x: x + 2


def _session(device):
    session = InferenceSession(onnx.parser.parse_model(MODEL).SerializeToString(), device=device)
    at = np.int64([3, 1])
    return lambda x: session.run(None, {"x": x, "at": at})[0], lambda x: x.cumsum(0).cumsum(0).cumsum(0)[at]


WORKS = _kernel, _eager, _jit, _grad, _recording, _session


def _interrupt(work, point):
    """Gives how many points there were, and the place of the chosen one. Python handles a signal as a
    function starts, and as a function in C returns."""
    points, place = itertools.count(), []

    def observe(frame, event, _):
        is_caulk = event in ("call", "c_return") and frame.f_globals.get("__name__", "").startswith("caulk.")
        if is_caulk and not frame.f_code.co_flags & 0x20 and next(points) == point:  # not a closing generator
            place.append(f"{frame.f_code.co_qualname}, line {frame.f_lineno}")
            raise KeyboardInterrupt

    gc.disable()
    try:
        sys.setprofile(observe)
        work(X)
    except KeyboardInterrupt as error:
        place.append(error)  # a notebook keeps it too, and with it every frame
    finally:
        sys.setprofile(None)
        gc.enable()
    return next(points), place


def _prepared(make, device, calls):
    work, expected = make(device)
    for _ in range(calls):
        work(X)
    return work, expected


@cache
def _points(make, device, calls):
    _prepared(make, device, 1)
    return _interrupt(_prepared(make, device, calls)[0], -1)[0]


def check(seed, device):
    generator = random.Random(seed)
    make, calls = WORKS[seed % len(WORKS)], generator.choice([0, 0, 1, 2, 4])
    point = generator.randrange(_points(make, device, calls))
    work, expected = _prepared(make, device, calls)
    _, place = _interrupt(work, point)
    what = f"after Ctrl-C in call {calls} of {make.__name__}, at {place[:1]}"
    if len(place) == 1:
        return f"{what}: it was swallowed"
    try:
        for x in (X + 1, X, X + 2):
            if not np.array_equal(work(x), expected(x)) or not np.array_equal(device.array(x).numpy(), x):
                return f"{what}: a wrong result"
    except Exception as error:
        return f"{what}: {error!r}"
    return None
