"""Single layers against what Nx 0.13.1, Axon 0.8.1 and PyTorch 2.13 did with them."""

import json
import re

import pytest

from modelviz.graphlib.shapes import sizes
from support import ROOT, report_of_text


def rows(name):
    return [json.loads(line) for line in (ROOT / "tests/cases" / name).read_text().splitlines()]


def document(case, framework="nx"):
    inputs = {f"x{i}": template for i, template in enumerate(case["inputs"])}
    return {
        "framework": framework,
        "inputs": inputs,
        "layers": [{"name": "y", "inputs": list(inputs), **case["layer"]}],
    }


def errors(report):
    return [found for found in report.diagnostics if found.severity != "warning"]


LAYERS = [("nx", case) for case in rows("nx.jsonl")] + [
    ("torch", case) for case in rows("torch-layers.jsonl")
]
VALID = [(framework, case) for framework, case in LAYERS if not case.get("error")]
OPS = sorted({case["layer"]["op"] for _, case in LAYERS})


@pytest.mark.parametrize("op", OPS)
def test_a_layer_does_what_the_framework_did(op):
    for framework, case in LAYERS:
        if case["layer"]["op"] != op:
            continue
        report = report_of_text(json.dumps(document(case, framework)))
        if case.get("error"):
            assert {(found.severity, found.node) for found in errors(report)} == {("error", "y")}, case
        else:
            outputs = [str(output).replace(" ", "") for output in report.nodes["y"].result.outputs]
            assert (errors(report), outputs, report.parameters) == (
                [],
                case["outputs"],
                case["parameters"],
            ), case


@pytest.mark.parametrize(
    "op",
    ["conv", "conv_transpose", "depthwise_conv", "max_pool", "avg_pool", "pad", "flatten", "tile", "mean"],
)
def test_a_formula_gives_the_recorded_size(op):
    for framework, case in VALID:
        if case["layer"]["op"] != op or "=" in case["inputs"][0]:
            continue
        dtype, *dims = re.findall(r"\w+", case["inputs"][0])
        first = case["layer"].get("channels", "first" if framework == "torch" else "last") == "first"
        binding = {
            f"n{axis}": int(dim) for axis, dim in enumerate(dims) if axis != (1 if first else len(dims) - 1)
        }
        named = [f"n{axis}" if f"n{axis}" in binding else dim for axis, dim in enumerate(dims)]
        report = report_of_text(
            json.dumps(document({**case, "inputs": [f"{dtype}[{','.join(named)}]"]}, framework))
        )
        (output,) = report.nodes["y"].result.outputs
        numbers = ",".join(str(sizes.substitute(size, binding)) for size in output.shape)
        assert (errors(report), [f"{output.dtype}[{numbers}]"]) == ([], case["outputs"]), case


def less_known(template):
    """`template` with its dtype, its rank, one size or its leading axes unknown."""
    dtype, dims = re.fullmatch(r"(\w+)\[(.*)\]", template).groups()
    dims = dims.split(",") if dims else []
    yield f"?[{','.join(dims)}]"
    for axis in range(len(dims)):
        yield f"{dtype}[{','.join([*dims[:axis], re.sub('[0-9]+$', '?', dims[axis]), *dims[axis + 1 :]])}]"
    for axis in range(len(dims) + 1):
        yield f"{dtype}[{','.join(['...', *dims[axis:]])}]"


def contradicts(got, want):
    known = [dim.size for dim in got.dims[got.rank is None :]]
    if got.dtype not in (None, want.dtype) or got.rank not in (None, want.rank) or len(known) > want.rank:
        return True
    return any(a not in (b, sizes.UNKNOWN) for a, b in zip(reversed(known), reversed(want.shape)))


@pytest.mark.parametrize("op", sorted({case["layer"]["op"] for _, case in VALID}))
def test_a_less_known_input_gives_no_error_and_no_wrong_template(op):
    for framework, case in VALID:
        if case["layer"]["op"] != op:
            continue
        wanted = report_of_text(json.dumps(document(case, framework))).nodes["y"].result.outputs
        for slot, template in enumerate(case["inputs"]):
            for vaguer in less_known(template):
                inputs = [*case["inputs"][:slot], vaguer, *case["inputs"][slot + 1 :]]
                report = report_of_text(json.dumps(document({**case, "inputs": inputs}, framework)))
                got = report.nodes["y"].result.outputs
                assert errors(report) == [], (inputs, case)
                assert not any(map(contradicts, got, wanted)), (inputs, got, case)


@pytest.mark.parametrize("case", rows("gradients.jsonl"), ids=lambda case: case["id"])
def test_no_gradient_is_reported_exactly_where_nx_gives_zero(case):
    model = document(case)
    references = model["layers"][0]["inputs"]
    model["layers"].insert(0, {"name": "weights", "op": "bias", "inputs": references[case["wrt"]]})
    references[case["wrt"]] = "weights"
    model["outputs"] = [f"y.{case['output']}" if "output" in case else "y"]
    report = report_of_text(json.dumps(model))
    assert errors(report) == []
    assert any(found.code == "no-gradient" for found in report.diagnostics) == (case["gradient"] == "zero")
