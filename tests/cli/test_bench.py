import inspect
from importlib import import_module

import pytest

from caulk._bench.catalogue import BENCHMARKS
from caulk._bench.measuring import Measurement, race


@pytest.mark.parametrize("benchmark", BENCHMARKS.values(), ids=BENCHMARKS)
def test_the_catalogue_names_functions_that_take_what_it_gives(benchmark):
    measure = getattr(import_module(f"caulk._bench.{benchmark.module}"), benchmark.function)
    assert len(inspect.signature(measure).parameters) == 1 + benchmark.takes_model


def test_a_race_names_the_fastest_peer():
    peers = {"slow": lambda count: 8.0 * count, "quick": lambda count: 4.0 * count}
    assert race("work", lambda count: 2.0 * count, peers, 6, "u") == Measurement(
        "work", 2, 3, "u", "quick", 4
    )
    assert race("work", lambda count: 2.0 * count, {}) == Measurement("work", 2)
