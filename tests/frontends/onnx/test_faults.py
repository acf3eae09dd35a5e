"""Each fault is reported once, on its node, and onnxruntime agrees that it is one."""

import pytest

from frontends.onnx.models import check, found, model_of, outputs, run, with_weights
from support import report_of

# The node `bad` is at fault. What follows it must stay silent.
FAULTS = {
    "channels": ("size-mismatch", "float[batch, 1, 8, 8] x", "bad = Conv(x, w)", {"w": (4, 3, 3, 3)}),
    "channels last": ("size-mismatch", "float[batch, 8, 8, 3] x", "bad = Conv(x, w)", {"w": (4, 3, 5, 5)}),
    "no batch axis": ("rank", "float[3, 8, 8] x", "bad = Conv(x, w)", {"w": (4, 3, 3, 3)}),
    "window": ("window", "float[batch, 3, 2, 2] x", "bad = Conv(x, w)", {"w": (4, 3, 3, 3)}),
    "half input": ("dtype-mismatch", "float16[batch, 4] x", "bad = MatMul(x, w)", {"w": (4, 3)}),
    "matmul": ("size-mismatch", "float[batch, 5] x", "bad = MatMul(x, w)", {"w": (4, 3)}),
    "transB": ("size-mismatch", "float[batch, 4] x", "bad = Gemm(x, w)", {"w": (3, 4)}),
    "no flatten": ("rank", "float[batch, 4, 1, 1] x", "bad = Gemm(x, w)", {"w": (4, 3)}),
    "broadcast": ("broadcast", "float[batch, 3, 8, 8] x", "bad = Add(x, w)", {"w": (3,)}),
    "float ids": ("index-dtype", "float[batch, 5] x", "bad = Gather(w, x)", {"w": (9, 4)}),
    "integer sigmoid": ("dtype", "int64[batch] x", "bad = Sigmoid(x)", {}),
    "mask": ("dtype", "float[batch] x", "bad = Where(x, x, x)", {}),
    "skip": ("size-mismatch", "float[1, 2, 9] x, float[1, 2, 8] z", "bad = Concat<axis = 1>(x, z)", {}),
    "one longer": ("broadcast", "float[seq] x", "z = Concat<axis = 0>(x, w)\nbad = Add(x, z)", {"w": (1,)}),
    "reshape": ("reshape", "float[2, 6] x", "s = Constant<value_ints = [5, -1]>()\nbad = Reshape(x, s)", {}),
    "heads": (
        "reshape",
        "float[batch, 6] x",
        "s = Constant<value_ints = [0, 4, 2]>()\nbad = Reshape(x, s)",
        {},
    ),
    "expand": ("broadcast", "float[2, 1] x", "s = Constant<value_ints = [-1, 3]>()\nbad = Expand(x, s)", {}),
    "perm": ("option-length", "float[2, 3, 4] x", "bad = Transpose<perm = [0, 2, 1, 3]>(x)", {}),
    "axis": ("axis", "float[2, 3] x", "bad = Softmax<axis = 2>(x)", {}),
    "norm": ("size-mismatch", "float[2, 3, 4] x", "bad = BatchNormalization(x, w, w, w, w)", {"w": (4,)}),
    "old attribute": ("unknown-option", "float[2] x", "bad = Unsqueeze<axes = [0]>(x)", {}),
    "no axis": ("missing-option", "float[2] x", "bad = Concat(x, x)", {}),
    "float axis": ("bad-option", "float[2] x", "bad = Concat<axis = 0.0>(x, x)", {}),
    "one input": ("input-count", "float[2] x", "bad = Add(x)", {}),
    "no such tensor": ("unknown-reference", "float[2] x", "bad = Add(x, z)", {}),
    "cycle": ("cycle", "float[2] x", "bad = Add(x, z)\nz = Relu(bad)", {}),
}


@pytest.mark.parametrize("name", FAULTS)
def test_one_fault_gives_one_error(name):
    code, inputs, nodes, weights = FAULTS[name]
    model = with_weights(model_of(f"g ({inputs}) => (y) {{ {nodes}\ny = Add(bad, bad) }}"), **weights)
    assert found(report_of(model)) == [("error", code, "bad")]
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(model, {"batch": 2, "seq": 7})


def test_three_faults_in_a_chain_are_all_found():
    text = """g (float[batch, 1, 8, 8] x) => (y) {
        a = Conv(x, first)
        b = Conv(a, second)
        pooled = GlobalAveragePool(b)
        flat = Flatten(pooled)
        y = MatMul(flat, head)
    }"""
    report = check(text, first=(4, 3, 3, 3), second=(6, 5, 1, 1), head=(7, 2))
    assert [d.node for d in report.diagnostics] == ["a", "b", "y"]
    assert str(report.outputs[0].tensor) == "f32[batch, 2]"


def test_a_wrong_size_is_traced_to_its_input_with_a_cure():
    [error] = check("g (float[batch, 1, 8, 8] x) => (y) { y = Conv(x, w) }", w=(4, 3, 3, 3)).diagnostics
    assert error.message == "axis 1 must be 3 (in_channels), but it is 1 in f32[batch, 1, 8, 8]"
    assert (error.origin, error.help) == ("x", "declare x as f32[batch, 3, 8, 8]")


RESHAPE = "g (float[{}] x) => (y) {{ s = Constant<value_ints = [{}]>()\nr = Reshape(x, s)\ny = Add(r, r) }}"


@pytest.mark.parametrize(
    ("text", "node", "condition"),
    [
        (RESHAPE.format("batch, 8", "1, 8"), "r", "batch is declared as any size, but must be 1 here"),
        (
            RESHAPE.format("batch, seq, 8", "2, 7, 8"),
            "r",
            "batch*seq is declared as any size, but must be 14 here",
        ),
        (RESHAPE.format("1, seq, 8", "-1, 4, 8"), "r", "seq must be a multiple of 4"),
        (
            "g (float[2, seq, 3] x) => (y) { y = Add(x, w) }",
            "y",
            "seq is declared as any size, but must be 4 here",
        ),
        (
            "g (float[batch, h, v] x) => (y) { f = Flatten(x)\nm = MatMul(f, w)\ny = MatMul(f, w) }",
            "m",
            "h*v is declared as any size, but must be 4 here",
        ),
    ],
)
def test_a_baked_in_size_is_one_condition(text, node, condition):
    report = check(text, w=(4, 3))
    assert found(report) == [("warning", "size-condition", node)]
    assert report.diagnostics[0].message == condition


def test_a_name_cannot_be_pinned_twice():
    report = check("g (float[n] x) => (a, b) { a = MatMul(x, v)\nb = MatMul(x, w) }", v=(4, 2), w=(5, 2))
    assert found(report) == [("warning", "size-condition", "a"), ("error", "size-mismatch", "b")]


def test_names_are_unified_in_silence():
    text = """g (float[past] a, float[seq] b, float[total] mask) => (y, z) {
        joined = Concat<axis = 0>(a, b)
        y = Add(mask, joined)
        z = Relu(mask)
    }"""
    assert outputs(check(text)) == ["f32[past + seq]"] * 2


def test_a_mask_as_long_as_the_new_tokens_needs_an_empty_cache():
    report = check("g (float[past] a, float[seq] b) => (y) { j = Concat<axis = 0>(a, b)\ny = Add(b, j) }")
    assert [d.message for d in report.diagnostics] == ["past is declared as any size, but must be 0 here"]


def test_an_unnamed_size_is_followed_but_never_named():
    text = """g (float[?, 4, 3] x) => (y, z) {
        n = Shape<end = 1>(x)
        rest = Constant<value_ints = [-1]>()
        s = Concat<axis = 0>(n, rest)
        y = Reshape(x, s)
        z = MatMul(w, y)
    }"""
    assert outputs(check(text, w=(2, 5))) == ["f32[?, 12]", "f32[2, 12]"]


def test_a_stale_record_is_one_warning_and_is_not_believed():
    text = "g (float[2, 4] x) => (float[2, 5] y) <float[2, 5] a> { a = Relu(x)\ny = Relu(a) }"
    report = check(text)
    assert found(report) == [("warning", "declared-shape", "a")]
    assert str(report.outputs[0].tensor) == "f32[2, 4]"


@pytest.mark.parametrize(
    ("declared", "finding"),
    [
        ("float[batch, 4, 1]", [("warning", "declared-shape", "y")]),
        ("float[1, 4]", [("warning", "declared-shape", "y")]),
        ("int64[batch, 4]", [("error", "dtype-mismatch", "y")]),
        ("float[Reluy_dim_0, other]", []),
        ("float[-1, ?]", []),
    ],
)
def test_a_declared_output(declared, finding):
    assert found(check(f"g (float[batch, 4] x) => ({declared} y) {{ y = Relu(x) }}")) == finding


def test_other_inputs_set_the_records_aside():
    text = "g (float[1, 3, 8, 8] x) => (float[1, 4, 6, 6] y) { y = Conv(x, w) }"
    assert outputs(check(text, inputs={"x": "f32[2, 3, 512, n]"}, w=(4, 3, 3, 3))) == [
        "f32[2, 4, 510, n - 2]"
    ]


def test_a_sequence_longer_than_the_position_table():
    text = """g (int64[seq] ids) => (y) <int64 zero = {0}, int64 one = {1}> {
        n = Size(ids)
        positions = Range(zero, n, one)
        y = Gather(table, positions)
    }"""
    assert outputs(check(text, table=(2048, 2))) == ["f32[seq, 2]"]
    assert outputs(check(text, inputs={"ids": "i64[2048]"}, table=(2048, 2))) == ["f32[2048, 2]"]
    assert found(check(text, inputs={"ids": "i64[2049]"}, table=(2048, 2))) == [("error", "index-range", "y")]


def test_an_unknown_operator_is_unchecked_and_the_rest_goes_on():
    text = "g (float[batch, 4] x) => (y) {record} {{ a = local.Mine(x)\nb = MatMul(a, v)\ny = MatMul(b, w) }}"
    report = check(text.format(record=""), v=(4, 3), w=(3, 2))
    assert (report.unchecked, outputs(report)) == (["a"], ["f32[..., 2]"])
    recorded = text.format(record="<float[batch, 4] a>")
    assert outputs(check(recorded, v=(4, 3), w=(3, 2))) == ["f32[batch, 2]"]
    assert outputs(check(recorded, inputs={"x": "f32[1, 9]"}, v=(5, 3), w=(3, 2))) == ["f32[?, 2]"]
    assert found(check(recorded, v=(4, 3), w=(5, 2))) == [("error", "size-mismatch", "y")]


def test_the_long_tail_keeps_names_and_reports_faults():
    assert outputs(check("g (float[batch, 3, 3] x) => (y) { y = Det(x) }")) == ["f32[batch]"]
    assert found(check("g (float[batch, 3, 4] x) => (y) { y = Det(x) }")) == [("error", "size-mismatch", "y")]


def test_a_remainder_by_a_fraction_is_one_dtype_error():
    report = check("g () => (y) <int64 a = {7}, float b = {0.5}> { y = Mod(a, b) }")
    assert found(report) == [("error", "dtype-mismatch", "y")]


def test_nodes_may_come_in_any_order():
    assert outputs(check("g (float[2] x) => (y) { y = Relu(a)\na = Concat<axis = 0>(x, x) }")) == ["f32[4]"]


def test_a_tensor_given_twice():
    report = check("g (float[2] x) => (y) { y = Relu(x)\ny = Tanh(x) }")
    assert found(report) == [("error", "duplicate-name", "y#2")]
