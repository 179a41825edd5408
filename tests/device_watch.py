"""Holding code that runs on meta or fake tensors to a GPU's rules."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
COPIES = (aten._to_copy, aten.copy_)
INDEXING = (aten.index, aten.index_put, aten.index_put_)
SIZED_BY_VALUES = (aten.nonzero, aten.masked_select, aten._unique2, aten.bincount, aten.equal)


class DeviceWatch(TorchDispatchMode):
    """Fails on an operation that mixes devices. If `strict`, also on any that involves the host.

    Otherwise values read back from the device are all ones. `peak` is the most bytes that results held at once.
    """

    def __init__(self, device, strict):
        super().__init__()
        self.device, self.strict = torch.device(device), strict
        self.operations, self.held, self.peak = 0, {}, 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        options, name = options or {}, function.overloadpacket
        if function.namespace == "prim":
            return function(*arguments, **options)
        inputs = [value for value in tree_leaves((arguments, options)) if torch.is_tensor(value)]
        on_device = any(value.device.type == self.device.type for value in inputs)
        on_host = any(value.device.type != self.device.type and value.dim() for value in inputs)
        downloads = name is aten._to_copy and options.get("device") == torch.device("cpu")
        if self.strict:
            assert not on_host, f"{function} reads a tensor on the host"
            assert name is not aten.lift_fresh or not on_device, "torch.tensor(..., device=...) waits for the copy"
            assert name not in COPIES or (on_device and not downloads), f"{function} waits for a copy"
            waits = name is aten._local_scalar_dense or name in SIZED_BY_VALUES
            masks = name is aten.index and any(value.dtype == torch.bool for value in inputs[1:])
            assert not (on_device and (waits or masks)), f"{function} waits for the device"
        elif on_device and name is aten._local_scalar_dense:
            return torch.ones((), dtype=inputs[0].dtype).item()
        elif on_device and downloads:
            return torch.ones(inputs[0].shape, dtype=options.get("dtype", inputs[0].dtype))
        uploads_indices = name in INDEXING and inputs[0].device.type == self.device.type
        assert not (on_device and on_host) or name in COPIES or uploads_indices, f"{function} mixes devices"

        result = function(*arguments, **options)
        self.operations += not function.is_view
        for value in tree_leaves(result):
            if torch.is_tensor(value):
                assert not self.strict or value.device.type == self.device.type or not value.dim(), function
                assert not self.strict or value.dtype != torch.float64, f"{function} gives float64"
                if not function.is_view:
                    self._hold(value.untyped_storage())
        return result

    def _hold(self, storage):
        if id(storage) not in self.held:
            self.held[id(storage)] = storage.nbytes()
            weakref.finalize(storage, self.held.pop, id(storage))
            self.peak = max(self.peak, sum(self.held.values()))
