"""The `torch` policy against live PyTorch: random uses of every op that has a twin, refusals included."""

import json
import os
import warnings

import pytest

from support import need_module, report_of_text

torch = need_module("torch")
twins = need_module("ops.twins")

TRIALS = int(os.environ.get("MODELVIZ_TRIALS", 60))
DTYPES = {
    "bool": torch.bool, "u8": torch.uint8, "i8": torch.int8, "i16": torch.int16, "i32": torch.int32,
    "i64": torch.int64, "f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64,
    "c64": torch.complex64, "c128": torch.complex128,
}  # fmt: skip
NAMES = {dtype: name for name, dtype in DTYPES.items()} | {torch.complex32: "c32"}


def templates(dice, shapes):
    """Mostly one dtype for all inputs, or the one that an input asks for, and now and then any."""
    common = dice.choice(["f32", dice.choice(list(DTYPES))])
    wishes = [shape if isinstance(shape, tuple) else (common, shape) for shape in shapes]
    return [(dice.choice(list(DTYPES)) if dice.random() < 0.25 else dtype, shape) for dtype, shape in wishes]


def theirs(run, inputs, fill=0):
    tensors = [torch.full(shape, int(fill), dtype=DTYPES[dtype]) for dtype, shape in inputs]
    try:
        with warnings.catch_warnings(action="ignore"):
            result = run(*tensors)
    except (RuntimeError, IndexError, ValueError, TypeError, AssertionError):
        return "refused"
    outputs = [result] if torch.is_tensor(result) else result
    if any(0 in output.shape for output in outputs):  # only some of its kernels refuse an empty result
        return "refused"
    parameters = sum(p.numel() for p in run.parameters()) if isinstance(run, torch.nn.Module) else 0
    return [f"{NAMES[output.dtype]}{list(output.shape)}" for output in outputs], parameters


def ours(op, options, inputs, extra=()):
    names = {f"x{slot}": f"{dtype}{shape}" for slot, (dtype, shape) in enumerate(inputs)}
    layer = {"name": "y", "op": op, "inputs": [*names, *extra], **options}
    report = report_of_text(json.dumps({"framework": "torch", "inputs": names, "layers": [layer]}))
    assert report.unchecked == []
    return (
        ([str(output) for output in report.nodes["y"].result.outputs], report.parameters)
        if report.ok
        else "refused"
    )


@pytest.mark.parametrize("op", sorted(twins.TWINS))
def test_an_op_does_what_its_twin_does(op):
    dice = twins.Dice(op)
    misses, accepted = [], 0
    for _ in range(TRIALS):
        shapes, options, run = twins.TWINS[op](dice)
        inputs = templates(dice, shapes)
        want, got = theirs(run, inputs, fill=op in ("remainder", "quotient")), ours(op, options, inputs)
        if "c32" in str(got):  # PyTorch calls it experimental, and has few kernels for it
            continue
        if any(dtype == "bf16" for dtype, _ in inputs) and {("c64", 0), ("c128", 0)} & {
            (dtype, len(shape)) for dtype, shape in inputs
        }:  # the two promote to bcomplex32, which is as experimental
            continue
        accepted += want != "refused"
        if got != want:
            misses.append(f"{op} {inputs} {options}: got {got}, want {want}")
    assert not misses, "\n".join(misses)
    assert accepted, "every draw was refused, so nothing was compared"


@pytest.mark.parametrize("number", [2, 0.5])
@pytest.mark.parametrize("op", ["add", "multiply", "divide", "greater"])
def test_a_bare_number_is_weak(op, number):
    for dtype in DTYPES:
        for shape in [], [3]:
            want = theirs(lambda x: twins.find(op)(x, number), [(dtype, shape)])
            assert ours(op, {}, [(dtype, shape)], [number]) == want, (dtype, shape)
