"""Promotion, weak numbers, conversions, constants and annotations."""

import math
from itertools import product

import numpy as np
import pytest

import caulk as ck

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = list(map(np.dtype, (ck.float16, ck.bfloat16, ck.float32, ck.float64)))
DTYPES = [np.dtype(ck.bool), *INTEGERS, *FLOATS]


@pytest.fixture
def printed(capsys):
    """Runs one item of a function on `check`, and gives the words that it prints."""

    def run(function, *arguments):
        kernel = function if isinstance(function, ck.Kernel) else ck.kernel(function)
        kernel.over(1, device="check")(*arguments)
        return capsys.readouterr().out.split()

    return run


def _promoted(a, b):
    if a == b or ck.bool in (a, b):
        return b if a == ck.bool else a
    if a in FLOATS or b in FLOATS:
        return np.dtype(np.float64 if np.float64 in (a, b) else np.float32)
    return np.promote_types(a, b)


def _float_for(dtype):
    return dtype if dtype in FLOATS else np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)


def test_promotion_of_every_pair(printed):
    @ck.kernel
    def types(a, b, flag):
        print((a * b).dtype, max(a, b).dtype, (a if flag else b).dtype, (a / b).dtype, (a < b).dtype)

    for a, b in product(DTYPES, repeat=2):
        if {a.kind, b.kind} == {"i", "u"} and np.uint64 in (a, b):
            with pytest.raises(ck.CompileError, match="uint64"):
                printed(types, a.type(1), b.type(1), True)
        else:
            result = _promoted(a, b)
            expected = [result, result, result, _float_for(result), "bool"]
            assert printed(types, a.type(1), b.type(1), True) == list(map(str, expected)), (a, b)


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
def test_a_weak_number_takes_the_type_that_it_meets(printed, dtype):
    def types(x, whole, fraction):
        total = 0
        for k in range(whole):
            total += x * k
        print((x + 1).dtype, (whole * x).dtype, total.dtype, (x * 0.5).dtype, (x - fraction).dtype)
        print(math.sqrt(x).dtype, total)

    with_float = dtype if dtype in FLOATS else "float32"
    expected = [dtype, dtype, dtype, with_float, with_float, _float_for(dtype), dtype.type(6)]
    assert printed(types, dtype.type(2), 3, 0.25) == list(map(str, expected))


def test_what_meets_no_type_is_32_bits_wide_if_it_fits(printed):
    def types(small, large, fraction, flag):
        for value in (1, 2**31, -(2**31), 1.5, small, large, fraction, flag):
            print(ck.group_max(value).dtype)

    assert printed(types, 1, 2**40, 0.5, True) == [
        *("int32", "int64", "int32", "float32"),
        *("int32", "int64", "float32", "bool"),
    ]


def test_an_int_that_does_not_fit_is_an_error_except_in_a_comparison(printed):
    @ck.kernel
    def add(x, n):
        print(x + n)

    def compare(x, n):
        print(x < 256, x == -1, x > n, x != 2**70, n + 1000 > x)

    assert printed(add, np.uint8(200), 100) == ["44"]
    for n in (256, -1):
        with pytest.raises(ck.CompileError, match=f"{n} does not fit in uint8"):
            printed(add, np.uint8(200), n)
    assert printed(add, np.uint8(1), 255) == ["0"]
    assert printed(compare, np.uint8(255), -1) == ["True", "False", "True", "True", "True"]


def test_scalar_arguments_compute_among_themselves_as_in_python(device):
    @ck.kernel
    def mix(a, b, whole, real):
        whole[0], whole[1], whole[2] = a * b, (a - b) // 3, a * b // (b + 1)
        real[0], real[1] = a / b, b * 0.1

    whole, real = np.zeros(3, np.int64), np.zeros(2)
    for a, b in [(7, 2), (2**30, 2**30), (-(2**40), 3), (7, 2)]:
        mix.over(1, device=device)(a, b, whole, real)
        assert (whole.tolist(), real.tolist()) == ([a * b, (a - b) // 3, a * b // (b + 1)], [a / b, b * 0.1])


def test_typed_scalars_keep_every_bit(device):
    @ck.kernel
    def store(values, outs):
        for value, out in zip(values, outs, strict=True):
            out[0] = value

    values = (np.True_, np.int8(-128), np.uint16(65535), np.uint64(2**64 - 1), np.float16(-0.1))
    values += (ck.bfloat16(3.14), np.float32(-0.0), np.float64(5e-324))
    outs = tuple(np.zeros(1, type(value)) for value in values)
    store.over(1, device=device)(values, outs)
    assert [out.tobytes() for out in outs] == [np.array([value]).tobytes() for value in values]


def test_the_cases_that_c_leaves_undefined(device):
    @ck.kernel
    def edges(x, f, out):
        least, zero, minus, width = x[0], x[1], x[2], x[3]
        results = (
            least - 1,
            least // minus,
            -least,
            7 // zero,
            7 % zero,
            minus // 2,
            minus % 768,
            7 % (2 * minus),
        )
        results += (minus << width, minus >> width, ck.uint32(minus) >> ck.uint32(width), 1 << minus)
        results += (
            ck.int32(f[0]),
            ck.int32(-f[0]),
            ck.uint8(f[0]),
            ck.uint8(-f[0]),
            ck.int32(f[1]),
            ck.int32(f[2]),
        )
        results += (math.isnan(min(f[1], f[2])), math.isnan(max(f[2], f[1])), ck.bitcast(f[2], ck.int32))
        results += (ck.popcount(minus), ck.clz(zero), ck.clz(width), ck.fma(f[2], 2, 8))
        for at, value in enumerate(results):
            out[at] = value

    least, most = -(2**31), 2**31 - 1
    expected = [most, least, least, 0, 0, -1, 767, -1, 0, -1, 0, 0, most, least, 255, 0, 0, -2]
    expected += [1, 1, np.float32(-2.5).view(np.int32), 32, 32, 26, 3]
    out = np.zeros(len(expected), np.int32)
    edges.over(1, device=device)(np.int32([least, 0, -1, 32]), np.float32([1e20, np.nan, -2.5]), out)
    assert out.tolist() == expected


SCALE, OFFSETS = 2, [10, 20]


def test_constants_are_read_at_first_use(printed, monkeypatch):
    @ck.kernel
    def show(x):
        print(x * SCALE + OFFSETS[1] + later)

    later = 100
    assert printed(show, np.int32(1)) == ["122"]
    monkeypatch.setitem(globals(), "SCALE", 3)
    monkeypatch.setitem(globals(), "OFFSETS", [0, 0])
    later = 0
    with pytest.warns(RuntimeWarning, match="OFFSETS, SCALE, later"):
        assert printed(show, np.int32(1)) + printed(show, np.int64(1)) == ["122", "122"]


@ck.func
def _negate(x):
    return -x


def test_each_const_value_is_its_own_kernel(printed):
    @ck.kernel
    def show(value: ck.Const):
        print(value)

    @ck.kernel
    def use(shape: ck.Const, dtype: ck.Const, function: ck.Const):
        cells = ck.private(shape, dtype)
        print(cells.shape, cells.size, function(dtype(3)))

    values = [1, 1.0, True, 0.0, -0.0, (1, 2), (1.0, 2), None, "text"]
    assert [" ".join(printed(show, value)) for value in values * 2] == list(map(str, values * 2))
    assert printed(use, (2, 3), ck.uint8, _negate) == ["(2,", "3)", "6", "253"]
    assert printed(use, 4, np.dtype("f4"), abs) == ["(4,)", "4", "3.0"]
    with pytest.raises(TypeError, match=r"value is a ck\.Const"):
        printed(show, np.zeros(2))


def test_annotations_are_checked_and_give_a_type(printed):
    @ck.kernel
    def show(n: ck.int64, x: "ck.float32", k: int = 3):
        wide: ck.float64 = k
        print((n * 2**40).dtype, x.dtype, wide.dtype, k)

    assert (
        printed(show, 1, 2)
        == printed(show, np.int64(1), np.zeros(1, np.float32))
        == ["int64", "float32", "float64", "3"]
    )
    for arguments in [(1.5, 2), (np.int32(1), 2), (1, np.zeros(1)), (1, 2, 0.5), (1, 2, np.zeros(1, int))]:
        with pytest.raises(TypeError, match="must be"):
            printed(show, *arguments)
    with pytest.raises(ValueError, match="does not fit in int64"):
        printed(show, 2**63, 2)
