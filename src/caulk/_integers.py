"""Rounding of sizes."""


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def round_up(size: int, step: int) -> int:
    return size + -size % step


def power_of_two_above(count: int) -> int:
    """The least that is at least `count`."""
    return 1 << (count - 1).bit_length()


def power_of_two_below(count: int) -> int:
    """The greatest that is at most `count`."""
    return 1 << count.bit_length() - 1
