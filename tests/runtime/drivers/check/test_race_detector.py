"""The race detector against the definition of a race, on random patterns of accesses."""

from itertools import combinations

import numpy as np

import caulk as ck

NOTHING, READ, WRITE, ATOMIC = range(4)
STEPS, ITEMS, GROUP = 5, 8, 3


@ck.kernel
def act(cells, kinds, places, barriers):
    i = ck.global_id(0)
    for step in range(STEPS):
        kind, place = kinds[step, i], places[step, i]
        if kind == READ:
            places[step, i] = cells[place]
        elif kind == WRITE:
            cells[place] = i
        elif kind == ATOMIC:
            ck.atomic_add(cells, place, 1)
        if barriers[step, ck.group_id(0)]:
            ck.barrier()


def _has_race(kinds, places, barriers):
    for (early, a), (late, b) in combinations(np.argwhere(kinds), 2):
        pair = {kinds[early, a], kinds[late, b]}
        conflicts = a != b and places[early, a] == places[late, b] and pair not in ({READ}, {ATOMIC})
        if conflicts and not (a // GROUP == b // GROUP and barriers[early:late, a // GROUP].any()):
            return True
    return False


def test_it_reports_exactly_the_patterns_that_race(check):
    random, verdicts = np.random.default_rng(0), []
    for _ in range(600):
        # Mostly one harmless kind and one group, so that a single access decides the verdict.
        kinds = np.where(random.random((STEPS, ITEMS)) < 0.3, random.choice([READ, ATOMIC]), NOTHING)
        kinds[random.integers(STEPS), random.integers(ITEMS)] = random.integers(1, 4)
        strays = random.random(kinds.shape) < 0.1
        places = np.where(strays, random.integers(0, 3, kinds.shape), np.arange(ITEMS) // GROUP)
        barriers = random.random((STEPS, 3)) < 0.7
        try:
            act.over(ITEMS, GROUP)(*map(check.array, (np.zeros(3, np.int32), kinds, places, barriers)))
            verdicts.append(False)
        except ck.KernelError as error:
            assert "data race" in str(error)
            verdicts.append(True)
        assert verdicts[-1] == _has_race(kinds, places, barriers), (kinds, places, barriers)
    assert 100 < sum(verdicts) < 500
