"""A counter-based generator: Threefry-2×32 with 20 rounds (Salmon and others, 2011)."""

from numpy import float32

from caulk._lang.source import func, routine
from caulk._lang.values import Number

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


@func
def threefry(key: Number, counter: Number) -> Number:
    schedule = (key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY)
    a, b = counter[0] + key[0], counter[1] + key[1]
    for injection in (1, 2, 3, 4, 5):
        for rotation in _ROTATIONS[(injection - 1) % 2]:
            a += b
            b = (b << rotation | b >> 32 - rotation) ^ a
        a += schedule[injection % 3]
        b += schedule[(injection + 1) % 3] + injection
    return a, b


@routine
def uniform(seed: Number, counter: Number) -> Number:
    return float32(threefry(seed, counter)[0] >> 8) * 2.0**-24
