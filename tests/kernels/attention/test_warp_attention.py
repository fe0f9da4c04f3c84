"""Attention on matrix units. Without such a GPU, the interpreter runs it with the instructions spelt out."""

from dataclasses import dataclass
from functools import partial

import pytest
import support
from attention_checks import check_attention

import caulk as ck
from caulk._kernels.attention import planner
from caulk._kernels.attention.warps import WarpPlan


@ck.func
def half_of(word, which):
    return ck.bitcast(word >> 16 * ck.uint32(which) << 16, ck.float32)


@ck.func
def loaded_word(tile, place, matrix, transposed):
    down, across = divmod(ck.subgroup_lane(), 4)
    if not transposed:
        return word_of(tile[ck.subgroup_shuffle(place, matrix * 8 + down)], across)
    low = word_of(tile[ck.subgroup_shuffle(place, matrix * 8 + across * 2)], down // 2)
    high = word_of(tile[ck.subgroup_shuffle(place, matrix * 8 + across * 2 + 1)], down // 2)
    shift = ck.uint32(down % 2 * 16)
    return low >> shift & 0xFFFF | high >> shift << 16


@ck.func
def word_of(chunk, index):
    return (chunk[0], chunk[1], chunk[2], chunk[3])[index]


@ck.func
def element(a, b, total, lower, right):
    down, across = divmod(ck.subgroup_lane(), 4)
    for step in (0, 1):
        for holder in range(4):
            x = ck.subgroup_shuffle(a[2 * step + lower], down * 4 + holder)
            y = ck.subgroup_shuffle(b[step], (across * 2 + right) * 4 + holder)
            total += half_of(x, 0) * half_of(y, 0) + half_of(x, 1) * half_of(y, 1)
    return total


@dataclass(frozen=True)
class SpeltOut(WarpPlan):
    """`ldmatrix` and `mma.m16n8k16` for bfloat16, by the fragment layouts of the PTX manual."""

    @ck.func
    def copy(self, tile, place, matrix, index):
        tile[place] = matrix[index]

    @ck.func
    def await_copies(self):
        pass

    limit_registers = await_copies

    @ck.func
    def load(self, tile, place, transposed):
        words = ()
        for matrix in (0, 1, 2, 3):
            words += (loaded_word(tile, place, matrix, transposed),)
        return words

    @ck.func
    def multiply(self, a, b, total):
        results = ()
        for at in (0, 1, 2, 3):
            results += (element(a, b, total[at], at // 2, at % 2),)
        return results


check = partial(check_attention, dtype=ck.bfloat16, tolerance=0.02)


def test_with_the_instructions_spelt_out(monkeypatch):
    monkeypatch.setattr(planner, "_on_units", lambda _, __, masking: SpeltOut(ck.bfloat16, 16, masking, None))
    check(ck.device("check"), True, (70, 70), 16)


@pytest.mark.parametrize("gpu", support.gpu_specs())
@pytest.mark.parametrize(("causal", "lengths", "depth"), [(True, (200, 200), 64), (False, (37, 150), 32)])
def test_on_a_gpu(gpu, causal, lengths, depth):
    check(ck.device(gpu), causal, lengths, depth)
