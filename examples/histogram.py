"""Counts bytes with atomics: each group fills a histogram in shared memory, then adds it to the result."""

import numpy as np

import caulk as ck

BINS = 256


@ck.kernel
def histogram(data, counts):
    local = ck.shared(BINS, ck.int32)
    for at in range(ck.local_id(0), BINS, ck.group_size(0)):
        local[at] = 0
    ck.barrier()
    for at in range(ck.global_id(0), len(data), ck.global_size(0)):
        ck.atomic_add(local, data[at], 1)
    ck.barrier()
    for at in range(ck.local_id(0), BINS, ck.group_size(0)):
        ck.atomic_add(counts, at, local[at])


gpu = ck.device()
data = np.random.default_rng(0).binomial(255, 0.5, 200_000).astype(np.uint8)
counts = gpu.zeros(BINS, np.int32)
histogram.over(8192, group=128)(gpu.array(data), counts)
np.testing.assert_array_equal(counts.numpy(), np.bincount(data, minlength=BINS))
print(f"{gpu.name}: the commonest byte is {counts.numpy().argmax()}")
