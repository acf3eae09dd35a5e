"""Runs exported PyTorch code, and holds it to what the check said."""

import subprocess
import sys

from modelviz.graphlib.engine.inputs import Source
from modelviz.graphlib.shapes import sizes
from support import need_module

torch = need_module("torch")

DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "bool": torch.bool,
    "u8": torch.uint8,
    "i32": torch.int32,
    "i64": torch.int64,
    "u32": torch.int64,
    "i8": torch.int8,
    "i16": torch.int16,
    "c64": torch.complex64,
}
LARGE = 3_000_000


def model_class(code):
    names = {}
    exec(compile(code, "exported.py", "exec"), names)
    return names["Model"]


def hold_to_the_check(code, report, arguments=None, free=None):
    """Forward and backward, on the meta device if it is large. `free` gives the size names their numbers."""
    sources = {
        id: entry.node.op.template for id, entry in report.nodes.items() if isinstance(entry.node.op, Source)
    }
    names = sorted({name for x in sources.values() for dim in x.dims for name in sizes.names_in(dim.size)})
    numbers = {name: 2 if name == "batch" else 32 * (at + 1) for at, name in enumerate(names)} | (free or {})

    def shape(x):
        return tuple(sizes.value_at(dim.size, numbers) for dim in x.dims)

    with torch.device("meta" if report.parameters > LARGE else "cpu"):
        model = model_class(code)(**arguments or {})
        inputs = {
            name: (torch.rand(shape(x)) + (x.dtype == "bool")).to(DTYPES[x.dtype])
            for name, x in sources.items()
        }
    outputs = model(*inputs.values())
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    assert [(tuple(y.shape), y.dtype) for y in outputs] == [
        (shape(each.tensor), DTYPES[each.tensor.dtype]) for each in report.outputs
    ]
    assert sum(each.numel() for each in model.parameters() if each.requires_grad) == report.parameters
    if learning := [y.abs().sum() for y in outputs if y.requires_grad]:
        sum(learning).backward()
    return model


def ruff_complaints(folder):
    rules = "--extend-select", "E,F,W,I,B,UP,SIM,C4,RET,PIE", "--line-length", "100"
    command = [
        sys.executable,
        "-m",
        "ruff",
        "check",
        "--isolated",
        "--no-cache",
        "--quiet",
        *rules,
        str(folder),
    ]
    return subprocess.run(command, capture_output=True, text=True).stdout
