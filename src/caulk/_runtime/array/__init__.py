"""Arrays, the devices that make them, and their exchange with other libraries.

An array is a layout over an allocation. Arrays that share memory share that allocation, which is how overlap
is noticed.
"""

from typing import Any

from caulk._runtime.array.device import device as _open


def _unpickled(data: Any, spec: str, profile: str) -> Any:
    """What pickles from the first release call."""
    return _open(spec, profile).array(data)
