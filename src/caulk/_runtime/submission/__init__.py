"""A device's one queue, with its memory pool, recordings and faults.

Commands run in order, so freed memory can be reused at once. The queue's lock guards every call to its
driver, except the backlog's, which the others wait for.
"""
