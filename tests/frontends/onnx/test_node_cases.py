"""The test cases that the onnx package generates for every operator, with their real outputs as the truth."""

import warnings
from collections import Counter

import numpy as np
import pytest

from frontends.lowering import unfaithful
from support import need_module, report_of

onnx = need_module("onnx")

SMALL = 64
"""Inputs with at most this many elements become constants, as shapes and axes are in real models."""


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def prepared(model, inputs):
    """`model` without its recorded types, and with its small inputs made constant."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.value_info[:]
    for output in copy.graph.output:
        output.ClearField("type")
    for given, value in zip(model.graph.input, map(as_array, inputs)):
        if given.type.HasField("tensor_type") and np.size(value) <= SMALL:
            copy.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), given.name))
    return copy


def judge(model, inputs, outputs):
    """Whether every output is exact, some are only unknown, or anything is wrong; and what was said."""
    from modelviz.graphlib.frontends.onnx.read.protos import DTYPES

    report = report_of(prepared(model, inputs))
    if found := [each for each in report.diagnostics if each.code != "large-epsilon"]:  # some cases use 0.1
        return "wrong", found[0].message
    if lowered := unfaithful(report):
        return "wrong", f"the lowering differs: {lowered}"
    verdict = "exact", ""
    for output, declared, value in zip(report.outputs, model.graph.output, outputs, strict=True):
        got, shape = output.tensor, np.shape(as_array(value))
        dtype = DTYPES[declared.type.tensor_type.elem_type]
        if (got.dtype, got.shape) != (dtype, shape):
            verdict = "unknown", f"got {got}, want {dtype}{list(shape)}"
            differs = any(isinstance(a, int) and a != b for a, b in zip(got.shape or (), shape))
            if differs or got.dtype not in (None, dtype) or got.rank not in (None, len(shape)):
                return "wrong", verdict[1]
    return verdict


def verdicts_on(cases):
    return {
        name: judge(model, *data_sets[0])
        for name, model, data_sets in cases
        if all(output.type.HasField("tensor_type") for output in model.graph.output)
    }


@pytest.fixture(scope="module")
def verdicts():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    return verdicts_on((case.name, case.model, case.data_sets) for case in cases)


def test_none_is_wrong(verdicts):
    assert {name: why for name, (verdict, why) in verdicts.items() if verdict == "wrong"} == {}


def test_nearly_all_are_exact(verdicts):
    counts = Counter(verdict for verdict, _ in verdicts.values())
    print(f"{counts['exact']} of {len(verdicts)} exact")
    assert len(verdicts) > 1000
    assert counts["exact"] >= 0.95 * len(verdicts)
