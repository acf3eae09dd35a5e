"""Damaged models never give a traceback or an `internal` note.

For a long run, from tests/: python -m frontends.onnx.test_mutants SECONDS
"""

import random
import warnings
from functools import partial

import pytest

from frontends.lowering import lowered_kinds
from frontends.onnx.models import graphs_in, model_of, onnx, with_weights
from frontends.onnx.test_node_cases import prepared
from fuzz import campaign
from support import report_of

NUMBERS = [0, 1, -1, 2, -2, 3, 7, 64, -100, 2**31, 2**63 - 1, -(2**63)]
SCHEMAS = sorted(onnx.defs.get_all_schemas(), key=lambda schema: schema.name)

SEED = """g (float[batch, 3, height, 8] x, bool flag) => (float[batch, ?] y) <
    int64[1] one = {1}, int64[1] rest = {-1}, int64[1] end = {9}, int64 two = {2}, float[4] scales = {1, 1, 2, 0.5}
> {
    a = Conv<strides = [2, 1], pads = [1, 1, 1, 1]>(x, w)
    b = MaxPool<kernel_shape = [2, 2], ceil_mode = 1>(a)
    c = Resize(b, "", scales)
    shape = Shape(c)
    width = Gather(shape, two)
    steps = Range(two, width, two)
    first = Slice(shape, one, end)
    half = Div(first, two)
    filled = ConstantOfShape(half)
    target = Concat<axis = 0>(one, rest)
    d = Reshape(c, target)
    e, f = Split<axis = 1, num_outputs = 2>(d)
    g = If(flag) <then_branch = t () => (p) { p = Relu(e) }, else_branch = u () => (q) { q = Transpose(e) }>
    h, all = Loop(two, flag, f) <body = b (int64 i, bool go, v) => (go, r, s) {
        r = Concat<axis = 1>(v, f)
        s = local.Twice<along = 1>(g)
    }>
    y = ReduceMean(all, one)
}
<domain: "local", opset_import: ["" : 18]>
Twice <along> (p) => (q) { q = Concat<axis: int = @along>(p, p) }"""


def mutate(model, r):
    graph = r.choice(list(graphs_in(model.graph)))
    if not graph.node:
        return
    node = r.choice([*graph.node, *(inner for function in model.functions for inner in function.node)])
    names = ["", *(each.name for each in (*graph.input, *graph.initializer))]
    names += [name for each in graph.node for name in each.output]
    numbers = [r.choice(NUMBERS) for _ in range(r.randrange(5))]
    match r.randrange(11):
        case 0:
            schema = r.choice(SCHEMAS)
            node.op_type, node.domain = schema.name, schema.domain
            del node.attribute[:], node.input[:]
            node.input.extend(
                r.choices(names[1:] or names, k=max(schema.min_input, min(schema.max_input, r.randrange(6))))
            )
            for name, attribute in sorted(schema.attributes.items()):
                if attribute.required or r.random() < 0.2:
                    node.attribute.add(
                        name=name, type=attribute.type.value, i=r.choice(NUMBERS), ints=numbers
                    )
        case 1 if node.input:
            node.input[r.randrange(len(node.input))] = r.choice(names)
        case 2:
            ports = r.choice([node.input, node.output, graph.output, graph.input])
            del ports[-1:]
        case 3:
            r.choice([node.input, node.output]).append(r.choice([*names, "spare"]))
        case 4 | 5 if node.attribute:
            attribute = r.choice(node.attribute)
            attribute.i, attribute.ints[: r.randrange(3)] = r.choice(NUMBERS), numbers[:2]
            attribute.type = attribute.type if r.random() < 0.9 else r.randrange(14)
        case 6 | 7 if graph.initializer:
            stored = r.choice(graph.initializer)
            dtype, shape = r.choice([1, 7, 7]), r.choice([[len(numbers)], [1, len(numbers)]])
            stored.CopyFrom(onnx.helper.make_tensor(stored.name, dtype, shape, numbers))
            stored.dims[:] = stored.dims if r.random() < 0.8 else numbers
        case 8 | 9 if graph.input:
            given = r.choice(graph.input)
            sizes = [r.choice([*NUMBERS, "n", "m", "n - m", None]) for _ in range(r.randrange(6))]
            shape, dtype = sizes if r.random() < 0.8 else None, given.type.tensor_type.elem_type
            given.CopyFrom(
                onnx.helper.make_tensor_value_info(given.name, r.choice([dtype, dtype, 0, 7]), shape)
            )
        case 10:
            model.opset_import[0].version = r.choice([*range(1, 32), *NUMBERS])


def assert_survives(target):
    report = campaign.survived(report_of(target))
    lowered_kinds(report)
    return report


def mutant(model, seed):
    r, copy = random.Random(seed), onnx.ModelProto()
    copy.CopyFrom(model)
    for _ in range(r.randint(1, 4)):
        mutate(copy, r)
    return copy


def damaged(model, seed, folder):
    r, data = random.Random(seed), bytearray(model.SerializeToString())
    for _ in range(r.randint(1, 3)):
        at = r.randrange(len(data))
        data[at : at + r.choice([*[1] * 20, 0, 9, len(data)])] = [r.randrange(r.choice([16, 128, 256]))]
    (folder / "m.onnx").write_bytes(data)
    return folder / "m.onnx"


def seed_model():
    return with_weights(model_of(SEED), w=(4, 3, 3, 3))


@pytest.fixture(scope="module")
def sound():
    model = seed_model()
    assert assert_survives(model).ok
    return model


def test_mutated_graphs(sound):
    reports = [assert_survives(mutant(sound, seed)) for seed in range(400)]
    assert 100 < sum(not report.ok for report in reports) < 400


def test_flipped_bytes(sound, tmp_path):
    for seed in range(300):
        assert_survives(damaged(sound, seed, tmp_path))


def operator_cases():
    """The onnx package's cases for every operator, as they are and with constant inputs."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases(None) if case.model.ByteSize() < 4000]
    return [model for case in cases for model in (case.model, prepared(case.model, case.data_sets[0][0]))]


def trial(sound, others, seed, folder):
    model = sound if seed % 4 == 0 else random.Random(-seed).choice(others)
    assert_survives(damaged(model, seed, folder) if seed % 3 == 0 else mutant(model, seed))


if __name__ == "__main__":
    models = seed_model(), operator_cases()
    assert_survives(models[0])
    campaign.main(partial(trial, *models))
