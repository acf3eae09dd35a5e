"""The private names of PyTorch that the tracer needs. A test holds each to what it is used for."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch._C import DisableTorchFunction as DisableTorchFunction
from torch._C import _functorch
from torch._functorch.pyfunctorch import temporarily_clear_interpreter_stack

from modelviz.graphlib.guard.patches import Patches

Dropout = torch.nn.modules.dropout._DropoutNd
Convolution = torch.nn.modules.conv._ConvNd
call_with_hooks: Callable[..., Any] = torch.nn.Module._call_impl
"""What calling a module does, apart from `torch.compile`."""
COMPILER = "torch._dynamo"
IMPORTED_AT_FIRST_USE = (COMPILER, "torch.fx.experimental.symbolic_shapes")
"""By libraries, and by the meta kernels that are written in Python. Together they take as long as PyTorch itself."""


def without_the_compiler(patches: Patches) -> None:
    """Nothing is compiled, and the compiler isn't imported for our sake: that takes half as long as PyTorch does.

    Each meta kernel that is written in Python imports it, only to switch it off. It first asks `getattr` for a form
    of itself that has done so. Until something imports the compiler, the kernel as it is will do.
    """

    def switched_off(kernel: object, name: str, default: object) -> object:
        return kernel if patches.applies() and COMPILER not in sys.modules else getattr(kernel, name, default)

    def as_python(real: Callable[..., Any], scripted: object, /, *args: Any, **kwargs: Any) -> Any:
        """TorchScript's interpreter hides its calls, so the function that it was made from runs in its place."""
        source = getattr(scripted, "_torchdynamo_inline", None)
        return source(*args, **kwargs) if source else real(scripted, *args, **kwargs)

    patches.wrap(torch.jit.ScriptFunction, "__call__", as_python)
    patches.replace(torch._compile, "getattr", switched_off)
    patches.on_import(COMPILER, lambda it: patches.enter_context(it.set_stance("force_eager")))


def uncompiled(module: Any) -> Any:
    """The module that `torch.compile` was given."""
    return getattr(module, "_orig_mod", module)


def storage_of(tensor: torch.Tensor) -> int:
    """The same for all the views of one tensor. A meta tensor has no address to tell that by."""
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


def is_still_lazy(module: object) -> bool:
    return isinstance(module, torch.nn.modules.lazy.LazyModuleMixin) and hasattr(module, "_initialize_hook")


def materialise(module: Any, args: Any, kwargs: dict[str, Any]) -> None:
    """Give a lazy module the weights that these arguments call for."""
    module._infer_parameters(module, args, kwargs)


# What `vmap` and the other transforms of `torch.func` run is not recorded.


def is_wrapped(x: torch.Tensor) -> bool:
    return _functorch.is_functorch_wrapped_tensor(x)


def is_active() -> bool:
    return bool(_functorch.get_interpreter_stack())


def _is_differentiating() -> bool:
    """`grad`, `jvp` and the like wrap every tensor that is made while they run. `vmap` wraps only its own."""
    return any(
        each.key() != _functorch.TransformType.Vmap for each in _functorch.get_interpreter_stack() or ()
    )


def is_transformed(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether a call on `tensors` belongs to a transform."""
    return any(map(is_wrapped, tensors)) or _is_differentiating()


def suspended() -> AbstractContextManager[object]:
    """For making a tensor that outlives the transform."""
    return temporarily_clear_interpreter_stack()
