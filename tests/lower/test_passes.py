"""The interpreter runs a module before the first pass and after each, so a wrong pass is named."""

from itertools import count

import numpy as np
import pytest
from random_kernels import checking

import caulk as ck
from caulk._lower.pipeline import Lowering


@pytest.fixture
def stages(monkeypatch):
    """For each n, the list that receives the passes' names, and n, while lowering stops after n passes."""
    apply = Lowering.apply
    monkeypatch.setattr(Lowering, "check", lambda lowering: None)

    def each_stage():
        for allowed in count():
            wanted = []

            def apply_the_first(lowering, rewriter, wanted=wanted, allowed=allowed):
                wanted.append(type(rewriter).__name__)
                if len(wanted) <= allowed:
                    apply(lowering, rewriter)

            monkeypatch.setattr(Lowering, "apply", apply_the_first)
            yield wanted, allowed
            if len(wanted) <= allowed:
                assert allowed > 1, "the kernel needed no emulation"
                return

    return each_stage()


@pytest.mark.parametrize("seed", range(6))
def test_a_random_kernel_keeps_its_meaning_through_each_pass(stages, seed):
    for passes, applied in stages:
        assert checking.check(seed, ck.device("check", "minimal")) is None, passes[:applied]


def _statistics(x, weights, out, totals):
    i = ck.global_id(0)
    out[i] = ck.group_scan(x[i])
    part, greatest = ck.subgroup_sum(weights[i]), ck.subgroup_max(x[i])
    if ck.subgroup_lane() == 0:
        ck.atomic_add(totals, 0, part)
        ck.atomic_max(totals, 1, greatest // 3)


@pytest.mark.parametrize("profile", ["minimal", "pi5"])
def test_a_cooperative_kernel_keeps_its_meaning_through_each_pass(stages, profile):
    x, weights = np.arange(48) << 33, np.arange(48, dtype=np.float16)
    for passes, applied in stages:
        out, totals = np.zeros_like(x), np.zeros(2, np.float32)
        ck.kernel(_statistics).over(48, 48, ck.device("check", profile))(x, weights, out, totals)
        assert out.tolist() == x.cumsum().tolist(), passes[:applied]
        assert totals.tolist() == [weights.sum(), np.float32(x[-1] // 3)], passes[:applied]
