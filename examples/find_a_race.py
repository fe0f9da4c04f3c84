"""Finds a missing barrier with the `check` device, which needs no driver."""

import numpy as np

import caulk as ck


@ck.kernel
def reverse(x, waits: ck.Const):
    tile, i = ck.shared(64, x.dtype), ck.local_id(0)
    tile[i] = x[i]
    if waits:
        ck.barrier()
    x[i] = tile[63 - i]


x = np.arange(64, dtype=np.int32)
launch = reverse.over(64, group=64, device="check")
try:
    launch(x, waits=False)
except ck.KernelError as error:
    print(error)
else:
    raise AssertionError("the race went unnoticed")

launch(x, waits=True)
np.testing.assert_array_equal(x, np.arange(63, -1, -1))
