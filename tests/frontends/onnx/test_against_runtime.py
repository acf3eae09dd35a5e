"""Random nodes, valid or not, judged by onnxruntime: with fixed sizes, and with every size a name."""

import random

import numpy as np
import pytest

from frontends.onnx.models import at, onnx, run, tensors
from support import need_module, report_of

need_module("onnxruntime")

END = 2**63 - 1


def ints(*values):
    return np.array(values, np.int64)


def shape(r, least=1, most=4):
    return [r.randint(1, 6) for _ in range(r.randint(least, most))]


def nearly(r, sizes):
    """`sizes`, now and then with one of them off."""
    sizes = list(sizes)
    if sizes and r.random() < 0.2:
        sizes[r.randrange(len(sizes))] += r.choice([1, 2])
    return sizes


def axis(r, rank):
    return r.randint(-rank, rank - 1) if r.random() < 0.9 else rank + 1


def weights(sizes):
    return np.ones(sizes, np.float32)


def window(r, count):
    options = {"strides": [r.randint(1, 3) for _ in range(count)]}
    if r.random() < 0.3:
        return options | {"auto_pad": r.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    return options | {
        "pads": [r.randint(0, 1) for _ in range(2 * count)],
        "dilations": [r.randint(1, 2) for _ in range(count)],
    }


def conv(r):
    count, groups, depth = r.randint(1, 2), r.randint(1, 2), r.randint(1, 3)
    x = [2, groups * depth, *(r.randint(2, 12) for _ in range(count))]
    w = [2 * groups, depth, *(r.randint(1, 3) for _ in range(count))]
    inputs = [nearly(r, x), weights(nearly(r, w)), weights(nearly(r, w[:1]))]
    return "Conv", inputs, {"group": groups, **window(r, count)}


def conv_transpose(r):
    groups, options = r.randint(1, 2), window(r, 2)
    options["output_padding"] = [r.randrange(stride) for stride in options["strides"]]
    w = weights([2 * groups, 3, r.randint(1, 4), r.randint(1, 4)])
    return "ConvTranspose", [nearly(r, [1, 2 * groups, *shape(r, 2, 2)]), w], {"group": groups, **options}


def pool(r):
    options = {
        "kernel_shape": [r.randint(2, 3), r.randint(2, 3)],
        "ceil_mode": r.randint(0, 1),
        **window(r, 2),
    }
    if "auto_pad" in options:  # onnxruntime refuses a stride that skips elements, which the standard allows
        options["strides"] = list(map(min, options["strides"], options["kernel_shape"]))
    return r.choice(["MaxPool", "AveragePool"]), [[1, 2, r.randint(5, 12), r.randint(5, 12)]], options


def slice_(r):
    x = shape(r)
    start, stop = (r.choice([r.randint(-4, 4), r.randint(-9, 9), END, -END]) for _ in range(2))
    return (
        "Slice",
        [x, ints(start), ints(stop), ints(axis(r, len(x))), ints(r.choice([1, 1, 2, 3, -1, -2]))],
        {},
    )


def reshape(r):
    x = shape(r)
    cut = r.randint(0, len(x))
    target = nearly(r, [*x[:cut], int(np.prod(x[cut:]))])
    for special in 0, -1:
        if r.random() < 0.5:
            target[r.randrange(len(target))] = special
    return "Reshape", [x, ints(*target)], {}


def stretchable(r, x):
    return nearly(r, [r.choice([size, size, 1]) for size in x[r.randint(0, len(x)) :]])


def broadcast(r):
    x = shape(r)
    if r.random() < 0.3:
        return "Expand", [stretchable(r, x), ints(*stretchable(r, x))], {}
    return r.choice(["Add", "Max", "Less", "Pow"]), [stretchable(r, x), stretchable(r, x)], {}


def matmul(r):
    x = shape(r)
    other = [*stretchable(r, x[:-2]), x[-1], r.randint(1, 5)] if r.random() < 0.8 else x[-1:]
    return "MatMul", [x, nearly(r, other)], {}


def gemm(r):
    (m, k, n), a, b = shape(r, 3, 3), r.randint(0, 1), r.randint(0, 1)
    inputs = [nearly(r, [k, m] if a else [m, k]), weights([n, k] if b else [k, n]), stretchable(r, [m, n])]
    return "Gemm", inputs, {"transA": a, "transB": b}


def concat(r):
    x = shape(r)
    return "Concat", [x, nearly(r, x), nearly(r, x)], {"axis": axis(r, len(x))}


def split(r):
    x = shape(r)
    along = r.randrange(len(x))
    first = r.randint(0, x[along])
    return "Split", [x, ints(*nearly(r, [first, x[along] - first]))], {"axis": along, "outputs": 2}


def along_axes(r):
    x = [r.choice([1, 1, 3]) for _ in shape(r)]
    op = r.choice(["Squeeze", "Unsqueeze", "ReduceSum", "ReduceMean"])
    options = {"keepdims": r.randint(0, 1)} if op.startswith("Reduce") else {}
    return op, [x, ints(*(axis(r, len(x)) for _ in range(r.randint(1, 2))))], options


def along_an_axis(r):
    x = shape(r)
    return r.choice(["Flatten", "Softmax", "ArgMax"]), [x], {"axis": axis(r, len(x))}


def gather(r):
    x = shape(r)
    if r.random() < 0.3:
        return "TopK", [x, ints(r.randint(1, 4))], {"axis": axis(r, len(x)), "outputs": 2}
    return "Gather", [x, np.full(shape(r, 0, 2), r.randint(-4, 3), np.int64)], {"axis": axis(r, len(x))}


def per_axis(r):
    x = shape(r)
    count = len(x) + (r.random() < 0.1)
    if r.random() < 0.5:
        return "Tile", [x, ints(*(r.randint(1, 3) for _ in range(count)))], {}
    return "Pad", [x, ints(*(r.randint(0, 3) for _ in range(2 * count)))], {}


def resize(r):
    scales = [1, 1, *(r.choice([0.5, 2, 1.5, 0.6, 0.7, 1 / 3, 1.1]) for _ in range(2))]
    return "Resize", [[1, 2, r.randint(4, 40), r.randint(4, 40)], None, np.array(scales, np.float32)], {}


def norm(r):
    x = shape(r, 3)
    op, size, count = r.choice(
        [
            ("BatchNormalization", x[1], 4),
            ("InstanceNormalization", x[1], 2),
            ("LayerNormalization", x[-1], 2),
        ]
    )
    return op, [x, *(weights(nearly(r, [size])) for _ in range(count))], {}


def recurrent(r):
    (op, gates), ways, units = (
        r.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4)]),
        r.randint(1, 2),
        r.randint(1, 3),
    )
    x, direction = shape(r, 3, 3), "bidirectional" if ways == 2 else "forward"
    w, own = weights(nearly(r, [ways, gates * units, x[2]])), weights([ways, gates * units, units])
    inputs = [x, w, own, None, None, nearly(r, [ways, x[1], units])]
    return op, inputs, {"hidden_size": units, "direction": direction, "outputs": 2}


MAKERS = [
    conv, conv_transpose, pool, slice_, reshape, broadcast, matmul, gemm, concat, split, along_axes,
    along_an_axis, gather, per_axis, resize, norm, recurrent,
]  # fmt: skip


def one_node(op, inputs, options, named):
    """A list is the shape of an input, and an array a constant. With `named`, sizes above 3 get names."""
    options, helper = dict(options), onnx.helper
    names = ["" if x is None else f"x{slot}" for slot, x in enumerate(inputs)]
    results = [f"y{index}" for index in range(options.pop("outputs", 1))]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, "node", **options)],
        "one",
        [
            helper.make_tensor_value_info(name, 1, [f"n{size}" if named and size > 3 else size for size in x])
            for name, x in zip(names, inputs)
            if isinstance(x, list)
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [
            onnx.numpy_helper.from_array(x, name)
            for name, x in zip(names, inputs)
            if isinstance(x, np.ndarray)
        ],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def disagreement(case):
    try:
        real = run(one_node(*case, named=False))
    except Exception as error:  # onnxruntime's errors have no common base
        report = report_of(one_node(*case, named=False))
        return (
            None
            if [d.severity for d in report.diagnostics] == ["error"]
            else f"{report.diagnostics}: {error}"
        )
    binding = {f"n{size}": size for size in range(64)}
    for named in False, True:
        report = report_of(one_node(*case, named=named))
        got = {name: at(tensor, binding) for name, tensor in tensors(report).items() if name in real}
        if not report.ok or got != real:
            return f"{report.diagnostics or got}, want {real}"
    return None


@pytest.mark.parametrize("maker", MAKERS)
def test_a_node_fails_or_gives_what_the_runtime_does(maker):
    cases = [maker(random.Random(seed)) for seed in range(60)]
    assert [(case, why) for case in cases if (why := disagreement(case))] == []
