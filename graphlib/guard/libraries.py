"""Stand-ins for the libraries that write files from C++ or Rust, and for the calls with which training starts.

Nothing is imported here. Each library is patched if and when the script imports it.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from modelviz.graphlib.guard.file_calls import REPLACE, FileCalls
from modelviz.graphlib.guard.patches import Patches

_Function = Callable[..., Any]
_HDF5_MODES = {
    "w": REPLACE,
    "w-": REPLACE,
    "x": REPLACE,
    "a": os.O_RDWR | os.O_CREAT,
    "r+": os.O_RDWR,
}


def install(patches: Patches, files: FileCalls, on_training: Callable[[], object]) -> None:
    libraries = _Libraries(patches, files, on_training)
    patches.on_import("torch", libraries.torch)
    patches.on_import("safetensors", libraries.safetensors)
    patches.on_import("safetensors.torch", libraries.safetensors_for_torch)
    patches.on_import("transformers.modeling_utils", libraries.transformers)
    patches.on_import("numpy.lib._datasource", libraries.numpy)
    patches.on_import("h5py", libraries.h5py)
    patches.on_import("keras", libraries.keras)
    patches.on_import("tf_keras", libraries.keras)


class _Libraries:
    def __init__(self, patches: Patches, files: FileCalls, on_training: Callable[[], object]) -> None:
        self._patches, self._files, self._on_training = patches, files, on_training
        self._has_optimizer = False

    def torch(self, torch: Any) -> None:
        wrap = self._patches.wrap

        def pickle(real: _Function, *args: Any) -> Any:
            self._files.let_values_loose()
            with torch._C.DisableTorchFunction():
                return real(*args)

        wrap(torch.Tensor, "__reduce_ex__", pickle)
        wrap(torch._C, "PyTorchFileWriter", self._save_to(0))
        wrap(torch._C.ScriptModule, "save", self._save_to(1))
        wrap(torch._C.ScriptModule, "save_to_buffer", self._save_to(None))
        wrap(torch._C.ScriptModule, "_save_for_mobile", self._save_to(1))
        wrap(torch._C.ScriptFunction, "save", self._save_to(1))
        wrap(torch.jit, "load", self._files.read_through)
        wrap(torch.optim.Optimizer, "__init__", self._make_optimizer)
        wrap(torch.nn.Module, "__call__", self._train_if_there_is_an_optimizer)
        wrap(torch.utils.data.DataLoader, "__iter__", self._train_if_there_is_an_optimizer)
        wrap(torch.Tensor, "backward", self._train)

    def safetensors(self, safetensors: Any) -> None:
        self._patches.wrap_everywhere({safetensors.serialize_file: self._save_to(1)}, "safetensors")

    def safetensors_for_torch(self, module: Any) -> None:
        """It reads a tensor's memory, and a meta tensor has none. So what it saves is left empty."""

        def save(real: _Function, tensors: Any, *args: Any, **kwargs: Any) -> Any:
            self._files.let_values_loose()
            return real(_without_meta(tensors), *args, **kwargs)

        def save_model(real: _Function, model: Any, filename: Any, *args: Any, **kwargs: Any) -> None:
            module.save_file({}, filename)

        stand_ins: dict[Any, _Function] = {
            module.save: save,
            module.save_file: save,
            module.save_model: save_model,
        }
        self._patches.wrap_everywhere(stand_ins, "safetensors")

    def transformers(self, module: Any) -> None:
        def save_pretrained(
            real: _Function, model: Any, save_directory: Any, *args: Any, **kwargs: Any
        ) -> None:
            """The real one can't save meta tensors, and may go on to upload them."""
            self._files.let_values_loose()
            os.makedirs(save_directory, exist_ok=True)
            Path(save_directory, "model.safetensors").write_bytes(b"\0")

        self._patches.wrap(module.PreTrainedModel, "save_pretrained", save_pretrained)

    def numpy(self, module: Any) -> None:
        """`savetxt` and `loadtxt` keep their own reference to the real `open`."""

        def open_text(real: _Function, path: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
            if "w" in mode:
                return real(self._files.to_write(path), mode, *args, **kwargs)
            return self._files.read_through(real, path, mode, *args, **kwargs)

        self._patches.wrap(module, "open", open_text)

    def h5py(self, h5py: Any) -> None:
        def open_file(
            real: _Function, file: Any, name: Any, mode: str = "r", *args: Any, **kwargs: Any
        ) -> None:
            if mode in _HDF5_MODES:
                self._files.let_values_loose()
            real(file, self._files.to_write(name, _HDF5_MODES.get(mode, os.O_RDONLY)), mode, *args, **kwargs)

        self._patches.wrap(h5py.File, "__init__", open_file)

    def keras(self, keras: Any) -> None:
        for name in "fit", "train_on_batch":
            self._patches.wrap(getattr(keras, "Model", None), name, self._train)

    def _save_to(self, position: int | None) -> _Function:
        """A stand-in for a function that saves weights, to the path at `position` among its arguments."""

        def save(real: _Function, *args: Any, **kwargs: Any) -> Any:
            self._files.let_values_loose()
            if "filename" in kwargs:
                kwargs["filename"] = self._files.to_write(kwargs["filename"])
            return real(
                *(self._files.to_write(a) if at == position else a for at, a in enumerate(args)), **kwargs
            )

        return save

    def _make_optimizer(self, real: _Function, /, *args: Any, **kwargs: Any) -> None:
        real(*args, **kwargs)
        self._has_optimizer = True

    def _train_if_there_is_an_optimizer(self, real: _Function, /, *args: Any, **kwargs: Any) -> Any:
        if self._has_optimizer:
            self._on_training()
        return real(*args, **kwargs)

    def _train(self, real: _Function, /, *args: Any, **kwargs: Any) -> Any:
        self._on_training()
        return real(*args, **kwargs)


def _without_meta(tensors: Any) -> Any:
    return {} if any(getattr(each, "is_meta", False) for each in tensors.values()) else tensors
