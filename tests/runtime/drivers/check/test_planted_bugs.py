"""Each kind of bug in several forms on `check`, and the correct kernels that look like them."""

import numpy as np
import pytest

import caulk as ck

ITEMS, GROUP = 100, 32


def bug(*words):
    """A kernel of (x, out) whose error holds the words, and names the lines marked `here`, then `there`."""
    return lambda function: BUGS.append(pytest.param(ck.kernel(function), words, id=function.__name__))


def correct(expected):
    return lambda function: CORRECT.append(pytest.param(ck.kernel(function), expected, id=function.__name__))


BUGS, CORRECT = [], []
X = np.arange(ITEMS, dtype=np.int32)


@bug("index 100 is out of bounds for x, whose shape is (100,)", "work item 99")
def read_past_the_end(x, out):
    i = ck.global_id(0)
    out[i] = x[i + 1]  # here


@bug("index -2 is out of bounds for out", "work item 0)", "also fails in work item 1.")
def write_before_the_start(x, out):
    out[ck.global_id(0) - 2] = 1  # here


@bug("index (0, 8) is out of bounds for tile, whose shape is (4, 8)", "work item 8")
def column_spills_into_the_next_row(x, out):
    tile = ck.shared((4, 8), ck.int32)
    tile[0, ck.local_id(0)] = 1  # here


@bug("index 4294967296 is out of bounds for x")
def wide_index_whose_low_word_fits(x, out):
    out[ck.global_id(0)] = x[ck.int64(1) << 32]  # here


@bug("index 3 is out of bounds for mine")
def private_array_overrun(x, out):
    mine = ck.private(3, ck.int32)
    for k in range(4):
        mine[k] = k  # here


@bug("index 2 is out of bounds for a tuple of 2", "work item 2")
def tuple_overrun(x, out):
    out[ck.global_id(0)] = (5, 7)[ck.global_id(0)]  # here


@ck.func
def _count(counts, value):
    ck.atomic_add(counts, value, 1)  # here


@bug("index 100 is out of bounds for out", "work item 50")
def atomic_out_of_bounds_in_a_function(x, out):
    _count(out, 2 * x[ck.global_id(0)])


@bug("data race", "work item 0 writes index 0 of out", "work item 99 writes it too")
def all_write_one_element(x, out):
    out[0] = x[ck.global_id(0)]  # here there


@bug("data race", "index 0 of out", "reads it too")
def sum_without_atomics(x, out):
    out[0] += x[ck.global_id(0)]  # here there


@bug("data race", "work item 0 reads index 31 of tile", "work item 31 writes it too", "ck.barrier()")
def no_barrier_before_reading(x, out):
    tile = ck.shared(GROUP, ck.int32)
    tile[ck.local_id(0)] = x[ck.global_id(0)]  # there
    out[ck.global_id(0)] = tile[GROUP - 1 - ck.local_id(0)]  # here


@bug("data race", "writes index 0 of tile", "reads it too")
def no_barrier_before_overwriting(x, out):
    tile = ck.shared(GROUP, ck.int32)
    for step in range(2):
        tile[ck.local_id(0)] = step  # here
        ck.barrier()
        out[ck.global_id(0)] += tile[(ck.local_id(0) + 1) % ck.group_size(0)]  # there


@bug("data race", "work item 31 writes index 0 of tile")
def the_last_reader_writes(x, out):
    tile = ck.shared(1, ck.int32)
    if ck.local_id(0) == 0:
        tile[0] = 1
    ck.barrier()
    out[ck.global_id(0)] = tile[0]  # there
    if ck.local_id(0) == GROUP - 1:
        tile[0] = 2  # here


@bug("data race", "work item 31 reads index 32 of x", "work item 32 writes it too", "different groups")
def a_barrier_does_not_order_groups(x, out):
    i = ck.global_id(0)
    x[i] = 1  # there
    ck.barrier()
    out[i] = x[min(i + 1, 63)]  # here


@bug("data race", "work item 96 writes index 0 of out", "work item 0 writes it too")
def the_partial_group_races_with_a_full_one(x, out):
    ck.barrier()
    if ck.global_id(0) in (0, 96):
        out[0] = 1  # here there


@bug("data race", "different groups")
def an_early_reader_of_another_group_is_remembered(x, out):
    i = ck.global_id(0)
    if i < 64:
        out[i] = x[0]  # there
    ck.barrier()
    if i == 63:
        out[i] = x[0]
        x[0] = 1  # here


@bug("data race", "atomically updates index 0 of total", "writes it too")
def counter_cleared_without_a_barrier(x, out):
    total = ck.shared(1, ck.int32)
    if ck.local_id(0) == 0:
        total[0] = 0  # there
    ck.atomic_add(total, 0, 1)  # here


@bug("data race", "atomically updates it too")
def counter_read_too_early(x, out):
    ck.atomic_add(x, 0, 1)  # there
    out[ck.global_id(0)] = x[0]  # here


@bug("data race", "different groups")
def handing_over_without_a_fence(x, out):
    if ck.local_id(0) == 0:
        out[ck.group_id(0)] = 1  # there
        if ck.atomic_add(x, 0, 1) == 3:
            x[1] = out[0]  # here


@bug("index 16 of tile is read but uninitialised", "work item 16")
def half_a_tile_is_filled(x, out):
    tile = ck.shared(GROUP, ck.int32)
    if ck.local_id(0) < 16:
        tile[ck.local_id(0)] = 1
    ck.barrier()
    out[ck.global_id(0)] = tile[ck.local_id(0)]  # here


@bug("index 0 of tile is read but uninitialised", "work item 32")
def only_the_first_group_fills_its_tile(x, out):
    tile = ck.shared(GROUP, ck.int32)
    if ck.group_id(0) == 0:
        tile[ck.local_id(0)] = 1
    out[ck.global_id(0)] = tile[ck.local_id(0)]  # here


@bug("index 1 of mine is read but uninitialised")
def private_accumulator_never_cleared(x, out):
    mine = ck.private(2, ck.int32)
    mine[0] = 0
    for k in range(2):
        mine[k] += 1  # here


@bug("index 0 of total is read but uninitialised")
def shared_counter_never_cleared(x, out):
    total = ck.shared(1, ck.int32)
    ck.atomic_add(total, 0, 1)  # here


@bug("reached by work items 0, 1, 2, 3 and 12 more, but not by work items 16, 17")
def barrier_in_a_branch(x, out):
    if ck.local_id(0) < 16:
        ck.barrier()  # here


@bug("barrier", "but not by work item 40")
def return_before_a_barrier(x, out):
    if ck.global_id(0) == 40:
        return
    ck.barrier()  # here


@bug("barrier", "but not by work items 0, 2")
def uneven_loop(x, out):
    for _ in range(1 + ck.local_id(0) % 2):
        ck.barrier()  # here


@bug("barrier")
def a_barrier_in_each_arm(x, out):
    if ck.local_id(0) % 2:
        ck.barrier()  # here
    else:
        ck.barrier()


@bug("barrier", "but not by work item 0")
def group_sum_in_a_branch(x, out):
    if ck.local_id(0) > 0:
        out[ck.global_id(0)] = ck.group_sum(1)  # here


@bug("assertion failed: 7 is unlucky", "work item 7")
def failed_assertion(x, out):
    value = x[ck.global_id(0)]
    assert value != 7, f"{value} is unlucky"  # here


@bug("this loop never ends for work item 0")
def waiting_for_a_later_item(x, out):
    if ck.global_id(0) == 0:
        while ck.atomic_or(out, 0, 0) == 0:  # here
            pass
    ck.atomic_or(out, 0, 1)


@pytest.mark.parametrize("profile", [None, "minimal"])
@pytest.mark.parametrize(("kernel", "words"), BUGS)
def test_a_bug_is_caught_at_its_line(kernel, words, profile, blamed, monkeypatch):
    monkeypatch.setenv("CAULK_DEBUG", "0")
    device = ck.device("check", profile)
    with pytest.raises(ck.KernelError) as caught:
        kernel.over(ITEMS, GROUP)(device.array(X), device.zeros(ITEMS, np.int32))
    lines = blamed(caught.value)
    assert lines in ([["here", "there"], ["here there"] * 2] if "data race" in words else [["here"]])
    assert [each for each in words if each not in str(caught.value)] == [], caught.value


@correct(np.concatenate([X[start : start + GROUP][::-1] for start in range(0, ITEMS, GROUP)]))
def reverse_each_group(x, out):
    tile = ck.shared(GROUP, ck.int32)
    tile[ck.local_id(0)] = x[ck.global_id(0)]
    ck.barrier()
    out[ck.global_id(0)] = tile[ck.group_size(0) - 1 - ck.local_id(0)]


@correct(X // GROUP * GROUP + 1)
def groups_talk_within_themselves_through_a_buffer(x, out):
    x[ck.global_id(0)] += 1
    ck.barrier()
    out[ck.global_id(0)] = x[ck.group_id(0) * GROUP]


@correct(np.full(ITEMS, 7))
def an_exchange_gives_the_first_value(x, out):
    cell = ck.shared(1, ck.int32)
    ck.atomic_exchange(cell, 0, 7)
    ck.barrier()
    out[ck.global_id(0)] = cell[0]


@correct(np.bincount(X % 7, minlength=ITEMS))
def histogram(x, out):
    ck.atomic_add(out, x[ck.global_id(0)] % 7, 1)


@correct(np.where(X < GROUP, 0, X))
def whole_groups_skip_the_barrier(x, out):
    if ck.group_id(0) == 0:
        return
    ck.barrier()
    out[ck.global_id(0)] = x[ck.global_id(0)]


@correct([1, 2, 3, 4, 10] + [0] * 95)
def the_last_group_adds_up(x, out):
    if ck.local_id(0) == 0:
        out[ck.group_id(0)] = ck.group_id(0) + 1
        ck.fence()
        if ck.atomic_add(x, 0, 1) == 3:
            ck.fence()
            out[4] = out[0] + out[1] + out[2] + out[3]
            x[0] = 0


@correct([1, 2, 3, 4] + [0] * 96)
def each_group_waits_for_the_one_before(x, out):
    group = ck.group_id(0)
    if ck.local_id(0) == 0:
        while ck.atomic_or(x, 0, 0) != group:
            pass
        ck.fence()
        out[group] = out[group - 1] + 1 if group else 1
        ck.fence()
        ck.atomic_add(x, 0, 1)


@pytest.mark.parametrize("profile", [None, "minimal"])
@pytest.mark.parametrize(("kernel", "expected"), CORRECT)
def test_a_correct_kernel_runs_clean(kernel, expected, profile):
    out = np.zeros(ITEMS, np.int32)
    kernel.over(ITEMS, GROUP, ck.device("check", profile))(X.copy(), out)
    np.testing.assert_array_equal(out, expected)


@ck.kernel
def shift(source, result):
    i = ck.global_id(0)
    result[i] = source[i]


@pytest.mark.parametrize("profile", [None, "minimal"])
@pytest.mark.parametrize("dtype", [np.bool_, np.uint8, np.float16, np.float64])
def test_a_buffer_is_uninitialised_element_by_element(dtype, profile):
    device = ck.device("check", profile)
    device.zeros(9, dtype)  # must not be handed out again as if written
    source, result = device.empty(9, dtype), device.empty(9, dtype)
    source[:5] = np.ones(5, dtype)
    shift.over(5)(source, result)
    shift.over(5)(result, source)
    with pytest.raises(ck.KernelError, match="index 5 of source is read but uninitialised"):
        shift.over(9)(result, source)


def test_overlapping_arguments_race_under_both_names(check):
    whole = check.zeros(9, np.float32)
    with pytest.raises(ck.KernelError, match=r"(?s)data race.* of result.*reads it too, as source"):
        shift.over(8)(whole[1:], whole[:-1])


def test_a_race_between_distant_items_of_a_large_launch(check):
    @ck.kernel
    def corners(out):
        i, j = ck.global_id(0), ck.global_id(1)
        out[i % 299, j] = 1

    with pytest.raises(
        ck.KernelError, match=r"(?s)item \(299, 0\) writes index \(0, 0\).*item \(0, 0\) writes"
    ):
        corners.over((300, 300))(check.empty((300, 300)))
