"""The interpreter hides stray accesses and races. This makes it report them."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
import torch

GUARD, MARGIN = 12345, 64


@contextmanager
def guarded():
    """Every tensor of a launch lies between guard values, every access must hit one, and no place is stored twice."""
    from triton.runtime.interpreter import InterpretedFunction, interpreter_builder

    spans, stored, launches = [], [], []
    run = InterpretedFunction.run

    def guarded_run(kernel, *arguments, **options):
        moved = {id(value): _between_guards(value) for value in arguments if torch.is_tensor(value)}
        spans[:] = [(room[MARGIN:].data_ptr(), room[-MARGIN:].data_ptr()) for room, _, _ in moved.values()]
        stored[:] = [np.empty(0, np.uint64)]
        run(kernel, *(moved[id(value)][1] if torch.is_tensor(value) else value for value in arguments), **options)
        addresses = np.concatenate(stored)
        assert len(np.unique(addresses)) == len(addresses), f"{kernel.__name__} stores twice to one place"
        for room, _, original in moved.values():
            assert (torch.cat([room[:MARGIN], room[-MARGIN:]]) == room.new_tensor(GUARD)).all()
            original.copy_(room[MARGIN:-MARGIN])
        launches.append(kernel.__name__)

    def checked(name, pointers_at, mask_at):
        access = getattr(interpreter_builder, name)

        def check(*arguments, **options):
            addresses = arguments[pointers_at].data[arguments[mask_at].data.astype(bool)]
            inside = sum((start <= addresses) & (addresses < stop) for start, stop in spans)
            assert np.all(inside), f"{name} is out of bounds"
            if name == "create_masked_store":
                stored.append(addresses)
            return access(*arguments, **options)

        return patch.object(interpreter_builder, name, check)

    with ExitStack() as stack:
        stack.enter_context(patch.object(InterpretedFunction, "run", guarded_run))
        for access in (("create_masked_load", 0, 1), ("create_masked_store", 0, 2), ("create_atomic_rmw", 1, 3)):
            stack.enter_context(checked(*access))
        stack.enter_context(np.errstate(all="ignore"))
        yield
    assert launches, "no kernel ran"


def _between_guards(tensor):
    """The padded buffer, the tensor's likeness inside it, and the tensor's own memory as a vector."""
    extent = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    original = tensor.data.as_strided((extent,), (1,))
    room = original.new_full((extent + 2 * MARGIN,), GUARD)
    room[MARGIN:-MARGIN] = original
    return room, room.as_strided(tensor.shape, tensor.stride(), MARGIN), original
