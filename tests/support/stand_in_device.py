"""A stand-in accelerator: its data is on the CPU, but torch sees another device.

As CUDA does, it refuses to mix its tensors with the CPU's, to give them to NumPy, or to draw from a
CPU's generator. It lists each transfer, with the line of rayirl that made it. Importing it changes
torch for good, so tests use it in a process of their own.
"""

import traceback
from contextlib import contextmanager

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("standin")
torch.autograd.set_multithreading_enabled(False)
torch.__future__.set_overwrite_module_params_on_conversion(True)
DEVICE = torch.device("standin:0")
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
DATA_DEPENDENT = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "unique_dim"}
"""Operations whose result, or its shape, the host must wait for."""

to_host, to_device, operations = [], [], []
"""Where each transfer to the host was made; each uploaded tensor; each operation and its dtype."""


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, data):
        layout = {"strides": data.stride(), "storage_offset": data.storage_offset()}
        with torch.inference_mode(data.is_inference()):
            tensor = torch.Tensor._make_wrapper_subclass(
                cls, data.shape, dtype=data.dtype, device=DEVICE, **layout
            )
        tensor.on_cpu = data
        return tensor

    def __repr__(self):
        return f"OnDevice({self.on_cpu})"

    def tolist(self):
        return self.cpu().tolist()

    def __deepcopy__(self, memo):
        copy = OnDevice(self.on_cpu.clone())
        is_parameter = isinstance(self, torch.nn.Parameter)
        return torch.nn.Parameter(copy, self.requires_grad) if is_parameter else copy

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})


def is_stand_in(device):
    return device is not None and torch.device(device).type == DEVICE.type


def note_transfer_to_host():
    own = [frame for frame in traceback.extract_stack() if "/rayirl/" in frame.filename]
    to_host.append(f"{own[-1].filename}:{own[-1].lineno}" if own else "a test")


def dispatch(function, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    own = [x for x in tensors if isinstance(x, OnDevice)]
    name, target = function.overloadpacket.__name__, kwargs.get("device")
    if not own and not is_stand_in(target):
        return function(*args, **kwargs)
    if name in ("to", "item"):  # Inference mode leaves these whole.
        with Factories():
            return function.decompose(*args, **kwargs)
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{name} on the device with a generator of the CPU")
    leaves = not isinstance(args[0], OnDevice) if name == "copy_" else bool(target)
    leaves = leaves and not is_stand_in(target)
    from_host = [x for x in tensors if not isinstance(x, OnDevice)]
    if name in INDEXING and not isinstance(args[0], OnDevice):
        raise RuntimeError("a tensor on the CPU is indexed by one on the device")
    if name in INDEXING:
        leaves_mask = any(x is not None and x.dtype == torch.bool for x in args[1])
        from_host = [x for x in from_host if not any(x is index for index in args[1])]
        to_device.extend(x for x in args[1] if x is not None and not isinstance(x, OnDevice))
    if leaves or name in DATA_DEPENDENT or (name in INDEXING and leaves_mask):
        note_transfer_to_host()
    elif name in ("copy_", "_to_copy"):
        to_device.extend(from_host)
    if name not in ("copy_", "_to_copy") and any(x.ndim for x in from_host):
        raise RuntimeError(f"{name} mixes tensors of the device and of the CPU")
    operations.append((name, tensors[0].dtype if tensors else None))

    args, kwargs = tree_map_only(OnDevice, lambda x: x.on_cpu, (args, kwargs))
    result = function(*args, **kwargs | ({"device": "cpu"} if target else {}))
    if leaves:
        return result
    mutated = {id(x.on_cpu): x for x in own} if function._schema.is_mutable else {}

    def wrap(x):
        if not isinstance(x, torch.Tensor):
            return x
        return mutated[id(x)] if id(x) in mutated else OnDevice(x)

    return tree_map(wrap, result)


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})


class Constructors(TorchFunctionMode):
    """torch.tensor does not dispatch, so it builds on the CPU and then uploads."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and is_stand_in(kwargs.get("device")):
            return function(*args, **kwargs | {"device": None}).to(DEVICE)
        return function(*args, **kwargs)


@contextmanager
def available():
    with Constructors(), Factories():
        yield DEVICE
