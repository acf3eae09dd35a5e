"""The two sides of each row of docs/pytorch-names.md give the same tensors, and have the same parameters."""

import json
import re

import pytest
import yaml

from support import ROOT, gives, need_module, report_of_text

torch = need_module("torch")

PAGE = (ROOT / "docs/pytorch-names.md").read_text(encoding="utf-8")
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "i64": torch.int64, "bool": torch.bool}


def rows():
    for section in PAGE.split("\n## ")[1:]:
        stated = re.findall(r"`(\w+)`(?: and `(\w+)`)? (?:is|are) `(\w+\[.*?\])`", section)
        inputs = {name: template for *names, template in stated for name in names if name}
        for code, layer in re.findall(r"(?m)^\| `(.*)` \| `(.*)` \|$", section):
            yield pytest.param(code, layer, inputs, id=code)


def zeros(template):
    dtype, bracket, rest = template.partition("[")
    return torch.zeros(json.loads(bracket + rest), dtype=DTYPES[dtype])


def template_of(tensor):
    return {value: name for name, value in DTYPES.items()}[tensor.dtype] + str(list(tensor.shape))


def in_pytorch(code, inputs):
    """Its first output and its number of parameters."""
    names = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional}
    names |= {name: zeros(template) for name, template in inputs.items()}
    maker, arguments = re.fullmatch(r"(.*?)((?<=\))\([\w, ]*\))?", code).groups()
    made = result = eval(maker, names)
    weights = [made] if isinstance(made, torch.nn.Parameter) else []
    if isinstance(made, torch.nn.Module):
        weights = list(made.parameters())
        result = eval(f"made{arguments or '(x)'}", {**names, "made": made})
    return template_of(result[0] if isinstance(result, tuple) else result), sum(map(torch.numel, weights))


def test_no_row_is_passed_over():
    assert len(list(rows())) == PAGE.count("\n| `") > 0


@pytest.mark.parametrize(("code", "layer", "inputs"), list(rows()))
def test_the_two_sides_agree(code, layer, inputs):
    layer = yaml.safe_load(layer if layer.startswith("{") else f"op: {layer}")
    if layer["op"] not in ("param", "iota"):
        layer.setdefault("inputs", "x")
    report = report_of_text(json.dumps({"framework": "torch", "inputs": inputs, "layers": [layer]}))
    assert (report.ok, report.unchecked) == (True, []), str(report)
    assert (gives(report)[0], report.parameters) == in_pytorch(code, inputs)
