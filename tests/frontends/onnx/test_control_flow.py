"""If, Loop, Scan, sequences and local functions."""

import pytest

from frontends.onnx.models import assert_exact, check, found, model_of, outputs, with_weights
from modelviz.graphlib.base import limits

IF = """g (float[batch, {width}] x, bool flag) => (y) <int64[1] one = {{1}}> {{
    width = Shape<start = 1>(x)
    narrow = Equal(width, one)
    y = If({condition}) <
        then_branch = a () => (t) {{ t = {then} }},
        else_branch = b () => (e) {{ e = {otherwise} }}
    >
}}"""


def branches(width, condition, then, otherwise="Identity(x)", **weights):
    return check(IF.format(width=width, condition=condition, then=then, otherwise=otherwise), **weights)


@pytest.mark.parametrize(("width", "result"), [(1, "f32[batch]"), (4, "f32[batch, 4]"), ("n", "f32[...]")])
def test_a_branch_for_other_sizes_is_no_fault(width, result):
    assert outputs(branches(width, "narrow", "Squeeze(x, one)")) == [result]


def test_what_one_branch_assumes_does_not_reach_the_other():
    report = branches("n", "narrow", "Add(x, w)", w=(3,))
    assert outputs(report) == ["f32[batch, ?]"]
    assert str(report.nodes["e"].result.outputs[0]) == "f32[batch, n]"


def test_a_fault_in_a_branch_that_data_chooses_is_on_its_node():
    assert found(branches(4, "flag", "Relu(x)", "MatMul(x, w)", w=(5, 4))) == [
        ("error", "size-mismatch", "e")
    ]


def test_branches_give_one_dtype():
    assert found(branches(4, "flag", "Cast<to = 7>(x)")) == [("error", "dtype-mismatch", "y")]


LOOP = """g (float[batch, 4] x, float[seq] steps) => (last, all) <bool yes = {{1}}> {{
    n = Size(steps)
    last, all = Loop(n, yes, x) <body = b (int64 i, bool going, h) => (again, next, seen) {{
        again = {again}
        next = {step}
        seen = Relu(x)
    }}>
}}"""


def loop(step, again="Identity(going)", **weights):
    return with_weights(model_of(LOOP.format(step=step, again=again)), **weights)


def test_a_loop_that_keeps_its_shape():
    assert_exact(loop("MatMul(h, w)", w=(4, 4)), {"batch": 2, "seq": 7}, {"batch": 3, "seq": 1})


def test_a_loop_that_grows_or_may_stop_early():
    report = check(LOOP.format(step="Concat<axis = 1>(h, x)", again="Less(i, n)"))
    assert outputs(report) == ["f32[batch, ?]", "f32[?, batch, 4]"]


def test_a_fault_in_a_loop_is_on_its_node():
    report = check(LOOP.format(step="MatMul(h, w)", again="Identity(going)"), w=(5, 4))
    assert found(report) == [("error", "size-mismatch", "next")]


def test_a_body_with_the_wrong_inputs():
    text = LOOP.format(step="Relu(x)", again="Identity(going)").replace(", h)", ")")
    assert found(check(text)) == [("error", "bad-structure", "last")]


def test_deeply_nested_loops_are_not_tried_exponentially():
    body = "h25 = Concat<axis = 0>(v24, v24)"
    for level in reversed(range(25)):
        given = f"v{level - 1}" if level else "x"
        ports = f"(int64 i{level}, bool c{level}, v{level}) => (c{level}, h{level + 1})"
        body = f'h{level} = Loop(n, "", {given}) <body = b {ports} {{ {body} }}>'
    assert outputs(check(f"g (float[2, 3] x, int64 n) => (h0) {{ {body} }}")) == ["f32[...]"]


def test_scan():
    text = """g (float[batch, seq, 3] x, float[batch, 4] start) => (last, all) {
        last, all = Scan(start, x) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
            body = b (float[?, 4] h, float[?, 3] row) => (float[?, 4] next, float[?, 4] seen) {
                mixed = MatMul(row, w)
                next = Add(h, mixed)
                seen = Tanh(next)
            }
        >
    }"""
    assert_exact(with_weights(model_of(text), w=(3, 4)), {"batch": 2, "seq": 7})
    assert found(check(text, w=(2, 4))) == [("error", "size-mismatch", "mixed")]


def test_sequences():
    text = """g (float[batch, 7] x) => (y) <int64 three = {3}, int64 end = {-1}> {
        parts = SplitToSequence<axis = 1>(x, three)
        tail = SequenceAt(parts, end)
        more = SequenceInsert(parts, x)
        fewer = SequenceErase(parts)
        stacked = ConcatFromSequence<axis = 0, new_axis = 1>(fewer)
        y = ConcatFromSequence<axis = 1>(more)
    }"""
    assert outputs(assert_exact(model_of(text), {"batch": 2})) == ["f32[batch, 14]"]


FUNCTIONS = """g (float[batch, 4] x) => (y) {
    a = local.Twice<along = 1>(x, w)
    y = local.Twice(a, v)
}
<domain: "local", opset_import: ["" : 18]>
Twice <along: int = 0> (p, weights, bias) => (q) {
    [dense] m = Gemm(p, weights, bias)
    [join] q = Concat<axis: int = @along>(m, m)
}"""


def test_a_function_is_a_block_with_its_callers_attributes():
    report = assert_exact(with_weights(model_of(FUNCTIONS), w=(4, 3), v=(6, 5)), {"batch": 2})
    assert outputs(report) == ["f32[2*batch, 5]"]
    assert [(group.id, group.kind) for group in report.model.groups.values()] == [
        ("a", "Twice"),
        ("y", "Twice"),
    ]
    assert report.nodes["y/dense"].result.parameters == 30


def test_what_feeds_a_function_stays_outside_it():
    text = FUNCTIONS.replace("a = local.Twice<along = 1>(x, w)", "a = Relu(x)")
    assert check(text, v=(4, 5)).nodes["a"].node.group is None


def test_a_fault_in_a_function_is_on_the_call_that_has_it():
    assert found(check(FUNCTIONS, w=(4, 3), v=(7, 5))) == [("error", "size-mismatch", "y/dense")]


def chain(count, calls, last="q = Relu(p)"):
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    bodies = [
        "\n".join(f"{'q' if call == 0 else f'r{call}'} = local.F{level + 1}(p)" for call in range(calls))
        for level in range(count)
    ]
    functions = (f"{header}\nF{level} (p) => (q) {{ {body} }}" for level, body in enumerate([*bodies, last]))
    return check("g (float[2] x) => (y) { y = local.F0(x) }\n" + "\n".join(functions))


def test_functions_that_would_explode_are_refused():
    assert outputs(chain(limits.NESTING - 1, 1)) == ["f32[2]"]
    assert f"limit of {limits.NESTING}" in chain(limits.NESTING, 1).diagnostics[0].message
    assert f"limit of {limits.NODES:,}" in chain(40, 2).diagnostics[0].message
    assert found(chain(2, 1, last="q = local.F0(p)")) == [("error", "cycle", None)]
