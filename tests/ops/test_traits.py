"""What ops declare of their axes, range and linearity, against their twins in PyTorch."""

import json
import math
import warnings

import pytest

from modelviz.graphlib.ir.op import Op, range_of, routes_of
from modelviz.graphlib.ir.ranges import ANY_VALUE, NOT_NEGATIVE, Range
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.ir.routes import ACROSS, Route, Use
from support import need_module, report_of_text


def test_an_op_that_declares_nothing_is_unknown():
    class Mine(Op):
        def infer(self, c, x):
            return x

    use = Use([(2, 3)], (2, 3))
    assert routes_of(Mine(), use) is None
    assert range_of(Mine(), use, [Range(0, 1)]) == ANY_VALUE


def test_only_ops_that_are_never_run_lack_routes():
    lacking = {name for name, kind in OPS.items() if kind.routes is Op.routes}
    assert lacking == {"custom", "bidirectional"}


@pytest.mark.parametrize(
    ("op", "inputs", "shape", "routes"),
    [
        (OPS["softmax"](0), [(4, 3)], (4, 3), [[Route(0, "across"), Route(1)]]),
        (OPS["sum"]([0]), [(4, 3)], (3,), [[ACROSS, Route(0)]]),
        (OPS["add"](), [(4, 1), (3,)], (4, 3), [[Route(0), Route(1, "stretched")], [Route(1)]]),
        (OPS["transpose"]([1, 2, 0]), [(2, 2, 2)], (2, 2, 2), [[Route(2), Route(0), Route(1)]]),
        (OPS["matmul"](), [(3, 3), (3, 3)], (3, 3), [[Route(0), ACROSS], [ACROSS, Route(1)]]),
        (OPS["index"]("1:, -1"), [(4, 3)], (3,), [[Route(0, "moved", 1), Route(None, "moved", 2)]]),
        (OPS["batch_norm"](), [(4, 3)], (4, 3), [[Route(0), Route(1)]]),
        (OPS["softmax"](5), [(4, 3)], (4, 3), None),
        (OPS["attention"](2), [(4,)], (4,), None),
    ],
)
def test_routes_claim_no_more_than_is_read(op, inputs, shape, routes):
    found = routes_of(op, Use(inputs, shape))
    assert (found and list(found.inputs)) == routes


def test_a_causal_convolution_reads_no_later_position():
    routes = routes_of(OPS["conv"](4, 3, padding="causal", kernel_dilation=2), Use([(1, 2, 9)], (1, 4, 9)))
    assert routes.inputs[0][2].reads(6, 9) == [2, 4, 6]


@pytest.mark.parametrize(
    ("op", "inputs", "want"),
    [
        ("relu", [ANY_VALUE], NOT_NEGATIVE),
        ("sigmoid", [ANY_VALUE], (0, 1)),
        ("log", [Range(0, 1)], (-math.inf, 0)),
        ("sqrt", [Range(-1, 4)], (0, 2)),
        ("pow", [ANY_VALUE, Range(2, 2)], NOT_NEGATIVE),
        ("add", [NOT_NEGATIVE, Range(0.5, 0.5)], (0.5, math.inf)),
        ("divide", [Range(1, 2), Range(0, 4)], (0.25, math.inf)),
        ("multiply", [Range(0, 0), ANY_VALUE], (0, 0)),
    ],
)
def test_a_range_is_tight(op, inputs, want):
    assert range_of(OPS[op](), Use([(3,)] * len(inputs), (3,)), inputs) == want


def test_no_range_is_nan_at_infinity():
    for kind in OPS.values():
        if getattr(kind, "curve", None):
            low, high = range_of(kind.made_of({}), Use([(3,)], (3,)), [ANY_VALUE])
            assert low <= high, kind


def uses_of(name, torch, twins):
    """Valid uses of an op: the op, its twin, and random inputs."""
    dice = twins.Dice(name)
    for _ in range(12):
        shapes, options, run = twins.TWINS[name](dice)
        wishes = [shape if isinstance(shape, tuple) else ("f32", shape) for shape in shapes]
        names = {f"x{slot}": f"{dtype}{shape}" for slot, (dtype, shape) in enumerate(wishes)}
        layer = {"name": "y", "op": name, "inputs": [*names], **options}
        report = report_of_text(json.dumps({"framework": "torch", "inputs": names, "layers": [layer]}))
        if report.ok:
            kinds = {"f32": torch.float32, "bool": torch.bool}
            inputs = [
                torch.randn(shape)
                if dtype == "f32"
                else torch.randint(2, shape, dtype=kinds.get(dtype, torch.int64))
                for dtype, shape in wishes
            ]
            yield report.nodes["y"].node.op, run.eval() if isinstance(run, torch.nn.Module) else run, inputs


@pytest.mark.slow
def test_declared_traits_hold_for_every_twin():
    torch, twins, real = map(need_module, ("torch", "ops.twins", "ops.real_traits"))
    torch.manual_seed(0)
    faults, routed = [], set()
    for name in twins.TWINS:
        for op, run, inputs in uses_of(name, torch, twins) if not OPS[name].random else ():
            with warnings.catch_warnings(action="ignore"), torch.no_grad():
                try:
                    outputs = real.as_list(run(*inputs))
                except (RuntimeError, IndexError):  # such as an id that is too large
                    continue
                for at, output in enumerate(outputs):
                    use = Use([tuple(x.shape) for x in inputs], tuple(output.shape), at)
                    routed |= {name} if routes_of(op, use) else set()
                    faults.append(real.route_fault(op, use, run, inputs, twins.Dice(name)))
                    faults.append(real.range_fault(op, use, inputs, output))
                    faults.append(real.linearity_fault(op, use, run, inputs))
    assert not any(faults), "\n".join(filter(None, faults))
    assert len(routed) > 140
