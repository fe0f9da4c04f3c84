"""Bounds checks, `assert` and `print` on every driver."""

import numpy as np
import pytest

import caulk as ck
from caulk._lang.reports import LOG_WORDS


@pytest.fixture(autouse=True)
def debugging(monkeypatch):
    monkeypatch.setenv("CAULK_DEBUG", "1")


@pytest.fixture(params=[None, "minimal"], ids=["native", "minimal"])
def driver(spec, request):
    """Unlike `check`, these raise when the program next waits."""
    return ck.device(spec, request.param)


@ck.kernel
def scatter(table, rows, columns):
    i = ck.global_id(0)
    table[rows[i], columns[i]] = 1  # here


def test_a_bad_index_raises_what_check_raises_and_writes_nothing(driver, check, blamed):
    for row, column in [(1, 3), (-1, 0), (2**32, 0), (2, 1)]:
        errors = []
        for each in (driver, check):
            whole = each.zeros((3, 3), np.uint8)
            with pytest.raises(ck.KernelError) as caught:
                scatter.over(2)(whole[:2], each.array([0, row], np.int64), each.array([1, column], np.int8))
                each.synchronize()
            errors.append(str(caught.value))
            assert np.flatnonzero(whole.numpy()).tolist() == ([1] if each is driver else [])
        assert errors[0] == errors[1]
        assert (
            f"index ({row}, {column}) is out of bounds for table, whose shape is (2, 3) (in work item 1)"
            in errors[0]
        )
        assert blamed(errors[0]) == ["here"]


@ck.kernel
def rotate(out, by):
    tile, i = ck.shared(8, ck.int32), ck.local_id(0)
    tile[i] = i
    ck.barrier()
    out[i + by] = tile[i]  # here
    ck.barrier()


def test_an_item_that_others_wait_for_carries_on(driver, blamed):
    out = driver.zeros(8, np.int32)
    rotate.over(8, 8)(out, 1)
    with pytest.raises(ck.KernelError, match=r"index 8 is out of bounds for out.*work item 7") as caught:
        out.numpy()
    assert blamed(caught.value) == ["here"]
    assert out.numpy().tolist() == [0, 0, 1, 2, 3, 4, 5, 6]


def test_a_search_that_runs_off_the_end_stops(native):
    @ck.kernel
    def find(keys, out):
        at = ck.int32(0)
        while keys[at] != 7:
            at += 1
        out[0] = at

    with pytest.raises(ck.KernelError, match="index 5 is out of bounds for keys"):
        find.over(1, device=native)(np.zeros(5, np.int32), np.zeros(1, np.int32))


def test_an_assertion_names_its_values_and_its_item(device, blamed):
    @ck.kernel
    def positive(x):
        value = x[ck.global_id(0), ck.global_id(1)]
        assert value > 0, f"{value} is too small"  # here

    x = np.ones((3, 4))
    x[2, 1] = -0.1
    with pytest.raises(
        ck.KernelError, match=r"failed: -0.1 is too small \(in work item \(2, 1\)\)"
    ) as caught:
        positive.over(x.shape)(device.array(x))
        device.synchronize()
    assert blamed(caught.value) == ["here"]
    device.synchronize()  # it is raised once


def test_a_replay_reports_too(any_device):
    table, rows = any_device.zeros((2, 2), np.uint8), any_device.zeros(1, np.int32)
    with any_device.record() as recording:
        scatter.over(1)(table, rows, rows)
    recording.replay()
    any_device.synchronize()
    rows[...] = [5]
    recording.replay()
    with pytest.raises(ck.KernelError, match=r"index \(5, 5\)"):
        any_device.synchronize()


@pytest.mark.parametrize("target", ["pi5", "sm_80"])
def test_with_debug_off_checks_leave_no_trace(target, monkeypatch):
    def checked(x):
        assert x[0] > 0
        x[ck.global_id(0)] = 1

    assert "Atomic" in ck.kernel(checked).compile(target, np.ones(4, np.float32)).ir
    monkeypatch.setenv("CAULK_DEBUG", "0")
    ir = ck.kernel(checked).compile(target, np.ones(4, np.float32)).ir
    assert "Atomic" not in ir
    assert ir.count("if ") == ir.count("@Binding") == 1  # the launch's edge, and x


NUMBERS = (
    np.array([-(2**63)]),
    np.array([2**64 - 1], np.uint64),
    np.array([np.pi]),
    np.array([0.1], np.float32),
    np.array([-0.1], np.float16),
    np.array([1.5], ck.bfloat16),
    np.array([-3], np.int8),
    np.array([4_000_000_000], np.uint32),
    np.array([True]),
)


def test_print_shows_every_type_without_debug_mode(device, capsys, monkeypatch):
    monkeypatch.setenv("CAULK_DEBUG", "0")

    @ck.kernel
    def show(arrays, scale, count):
        for array in arrays:
            print(array[0], end=" ")
        print()
        print("100% {plain}", scale, count, arrays[0].shape, arrays[0].dtype, None, sep="|")
        for k in range(2):
            print(f"{k:02d}: {arrays[2][0] * k:.3f} {(k, k > 0)}")

    show.over(1)(tuple(map(device.array, NUMBERS)), 0.1, 2**40)
    device.synchronize()
    assert capsys.readouterr().out.splitlines() == [
        "".join(f"{array[0]!s} " for array in NUMBERS),
        "100% {plain}|0.1|1099511627776|(1,)|int64|None",
        "00: 0.000 (0, False)",
        "01: 3.142 (1, True)",
    ]


@ck.kernel
def count_off(base):
    print(base + ck.global_id(0))


def test_every_item_is_heard_once_and_launches_keep_their_order(native, capsys):
    for base in (0, 1000):
        count_off.over(1000, device=native)(base)
    native.synchronize()
    native.synchronize()
    numbers = list(map(int, capsys.readouterr().out.split()))
    assert sorted(numbers[:1000]) + sorted(numbers[1000:]) == list(range(2000))


def test_too_much_output_is_cut_with_a_notice(any_device, capsys):
    count_off.over(LOG_WORDS, device=any_device)(0)
    any_device.synchronize()
    printed = capsys.readouterr()
    assert len(set(printed.out.split())) == LOG_WORDS // 2
    assert "the rest is lost" in printed.err
    count_off.over(1, device=any_device)(5)
    any_device.synchronize()
    assert capsys.readouterr() == ("5\n", "")


def test_what_cannot_be_printed_is_refused_at_its_line(check, blamed):
    def whole_array(x):
        print(x)  # here

    def wrong_format(x):
        print(f"{x[0]:d}")  # here

    def to_a_file(x):
        print(1, file=None)  # here

    for function, words in [(whole_array, "its elements"), (wrong_format, "format 'd'"), (to_a_file, "file")]:
        with pytest.raises(ck.CompileError, match=words) as caught:
            ck.kernel(function).over(1)(check.zeros(1))
        assert blamed(caught.value) == ["here"]


def test_a_program_that_never_waits_is_still_heard(script, any_device):
    source = """
        @ck.kernel
        def last_words(x):
            print("goodbye")
            x[4] = 1

        last_words.over(1)(ck.device().zeros(4))
    """
    done = script(source, CAULK_DEVICE=any_device.spec)
    assert done.stdout == "goodbye\n"
    assert "index 4 is out of bounds for x" in done.stderr
