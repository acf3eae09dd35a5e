"""What published files hold: old opsets, weights in odd places, and onnxruntime's own operators.

onnxruntime is the judge of each case.
"""

import numpy as np
import pytest

from frontends.onnx.models import assert_exact, at, check, found, model_of, onnx, run, tensors
from support import need_module, report_of


def one_node(inputs, node, opset=17, results="y", **arrays):
    """An array is a NumPy array, or the shape of one that holds floats."""
    node = node.replace("ms.", "com.microsoft.").replace("ml.", "ai.onnx.ml.")
    model = model_of(f"g ({inputs}) => (y) {{ {results} = {node} }}", opset)
    for name, given in arrays.items():
        array = np.ones(given, "f") if isinstance(given, tuple) else given
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(array), name))
    return model


def ones(dtype, *shape):
    return np.ones(shape, dtype)


IMAGE, SEQUENCE, BYTES = "float[1, 1, 2, 2] x", "float[2, 5, 12] x", "uint8[1, 2, 4, 4] x"
DOUBLE = {"s": np.array([1, 1, 2, 2], "f")}
SCALED = {"s": (), "z": np.uint8(0)}
PACKED = "ms.MatMulNBits<K = 32, N = 8, bits = 4, block_size = 32>(x, w, s)"
ROTARY = {"i": ones("i8", 2, 5)}
CACHED = {"n": np.array([4, 4], "i4"), "t": np.int32(5)}
LINEAR = (
    "ml.LinearClassifier<coefficients = [1.0, 2.0, 3.0], intercepts = [0.0], classlabels_ints = [0, 1]>(x)"
)

REFUSED = {
    "Mish in 13": ("unknown-op", one_node(IMAGE, "Mish(x)", 13)),
    "HardSwish in 11": ("unknown-op", one_node(IMAGE, "HardSwish(x)", 11)),
    "Gelu in 17": ("unknown-op", one_node(IMAGE, "Gelu(x)")),
    "Trilu in 13": ("unknown-op", one_node(IMAGE, "Trilu(x)", 13)),
    "Upsample in 13": ("unknown-op", one_node(IMAGE, "Upsample(x, s)", 13, **DOUBLE)),
    "Scatter in 11": ("unknown-op", one_node("float[2] x, int64[2] i", "Scatter(x, i, x)", 11)),
    "bilinear": ("bad-option", one_node(IMAGE, 'Resize<mode = "bilinear">(x, , s)', **DOUBLE)),
    "coordinates": (
        "bad-option",
        one_node(IMAGE, 'Resize<coordinate_transformation_mode = "a">(x, , s)', **DOUBLE),
    ),
    "new grid mode": ("bad-option", one_node(IMAGE, 'GridSample<mode = "linear">(x, g)', g=(1, 2, 2, 2))),
    "old grid mode": (
        "bad-option",
        one_node(IMAGE, 'GridSample<mode = "bilinear">(x, g)', 20, g=(1, 2, 2, 2)),
    ),
    "pad mode": ("bad-option", one_node("float[3] x", 'Pad<mode = "zeros">(x, p)', p=ones("i8", 2))),
    "approximate": ("bad-option", one_node(IMAGE, 'Gelu<approximate = "fast">(x)', 20)),
    "fmod": ("bad-option", one_node(IMAGE, "Mod(x, x)")),
    "even LRN": ("bad-option", one_node(IMAGE, "LRN<size = 2>(x)")),
    "third norm": ("bad-option", one_node(IMAGE, "LpNormalization<p = 3>(x)")),
    "two paddings": ("bad-option", one_node(IMAGE, 'Conv<auto_pad = "VALID", pads = [0, 0, 0, 0]>(x, x)')),
    "gate": (
        "bad-option",
        one_node(
            SEQUENCE, 'RNN<hidden_size = 2, activations = ["Gelu"]>(x, w, r)', w=(1, 2, 12), r=(1, 2, 2)
        ),
    ),
    "pool's pads": ("padding", one_node(SEQUENCE, "MaxPool<kernel_shape = [2], pads = [2, 0]>(x)")),
    "huge pool": ("window", one_node(IMAGE, "MaxPool<kernel_shape = [4, 1]>(x)")),
    "reflection": (
        "padding",
        one_node("float[1, 3] x", 'Pad<mode = "reflect">(x, p)', p=np.array([0, 5, 0, 5])),
    ),
    "tall indices": (
        "size-mismatch",
        one_node("float[2, 3] x, int64[4, 3] i", "GatherElements<axis = 1>(x, i)"),
    ),
    "wide key": (
        "size-mismatch",
        one_node(SEQUENCE, "ms.MultiHeadAttention<num_heads = 3>(x, k, k)", k=(2, 5, 24)),
    ),
    "3 heads of 10": (
        "not-divisible",
        one_node("float[2, 5, 10] x", "ms.MultiHeadAttention<num_heads = 3>(x, x, x)"),
    ),
    "packed heads": (
        "not-divisible",
        one_node(SEQUENCE, "ms.Attention<num_heads = 5>(x, w, b)", w=(12, 36), b=(36,)),
    ),
    "packed bias": (
        "size-mismatch",
        one_node(SEQUENCE, "ms.Attention<num_heads = 3>(x, w, b)", w=(12, 36), b=(12,)),
    ),
    "half skip": (
        "dtype-mismatch",
        one_node(SEQUENCE, "ms.SkipLayerNormalization(x, s, g)", s=ones("f2", 2, 5, 12), g=(12,)),
    ),
    "short beta": (
        "size-mismatch",
        one_node(SEQUENCE, "ms.SkipLayerNormalization(x, x, g, b)", g=(12,), b=(5,)),
    ),
    "packed rows": ("size-mismatch", one_node("float[2, 32] x", PACKED, w=ones("u1", 9, 1, 16), s=(8,))),
    "few scales": ("size-mismatch", one_node("float[2, 32] x", PACKED, w=ones("u1", 8, 1, 16), s=(7,))),
    "no positions": (
        "index-range",
        one_node("int32[1, 9] x", "ms.EmbedLayerNormalization(x, , w, w, , g, g)", w=(8, 4), g=(4,)),
    ),
    "float bytes": ("dtype", one_node(IMAGE, "ms.QLinearSigmoid(x, s, , s)", s=())),
    "rotary cache": (
        "size-mismatch",
        one_node(SEQUENCE, "RotaryEmbedding<num_heads = 3>(x, c, c, i)", 23, c=(9, 3), **ROTARY),
    ),
    "grouped heads": (
        "size-mismatch",
        one_node(
            "float[2, 5, 32] x",
            "ms.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(x, x, x, , , n, t)",
            **CACHED,
        ),
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_onnxruntime_refuses_is_one_error(name):
    code, model = REFUSED[name]
    assert found(report_of(model)) == [("error", code, "y")]
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        run(model)


def test_an_operator_of_a_later_opset_says_which_and_keeps_its_shape():
    report = report_of(REFUSED["Mish in 13"][1])
    assert report.diagnostics[0].message == "Mish came in opset 18, but the file has opset 13"
    assert str(report.outputs[0].tensor) == "f32[1, 1, 2, 2]"


SVM = """ml.SVMClassifier<classlabels_strings = ["a", "b", "c", "d"], vectors_per_class = [1, 1, 1, 1],
    support_vectors = [1.0, 2.0, 3.0, 4.0], rho = {six}, coefficients = {twelve},
    kernel_params = [1.0, 0.0, 3.0]{more}>(x)"""
SIX = {"six": [1.0] * 6, "twelve": [1.0] * 12}
TREE = """ml.TreeEnsembleClassifier<classlabels_int64s = [0, 1, 2], class_ids = [0], class_nodeids = [0],
    class_treeids = [0], class_weights = [1.0], nodes_falsenodeids = [0], nodes_truenodeids = [0],
    nodes_featureids = [0], nodes_modes = ["LEAF"], nodes_nodeids = [0], nodes_treeids = [0],
    nodes_values = [0.0]>(x)"""

RUN = {
    "early LayerNormalization": one_node(SEQUENCE, "LayerNormalization(x, g)", 12, g=(12,)),
    "old GroupNormalization": one_node(SEQUENCE, "GroupNormalization<num_groups = 5>(x, g, g)", 18, g=(5,)),
    "QAttention": one_node(
        "uint8[1, 2, 8] x", "ms.QAttention<num_heads = 2>(x, w, b, s, s)", w=ones("i1", 8, 24), b=(24,), s=()
    ),
    "Attention": one_node(
        SEQUENCE,
        "ms.Attention<num_heads = 3>(x, w, b, , p)",
        results="y, now",
        w=(12, 36),
        b=(36,),
        p=(2, 2, 3, 7, 4),
    ),
    "MultiHeadAttention": one_node(
        SEQUENCE,
        "ms.MultiHeadAttention<num_heads = 3>(x, x, x, , , , p, p)",
        results="y, keys, values",
        p=(2, 3, 7, 4),
    ),
    "a value of another width": one_node(
        SEQUENCE, "ms.MultiHeadAttention<num_heads = 3>(x, k, v, b)", k=(2, 7, 12), v=(2, 7, 6), b=(30,)
    ),
    "GroupQueryAttention": one_node(
        "float[2, 5, 32] x",
        "ms.GroupQueryAttention<num_heads = 4, kv_num_heads = 2>(x, k, k, , , n, t)",
        k=(2, 5, 16),
        **CACHED,
    ),
    "RotaryEmbedding": one_node(
        SEQUENCE, "RotaryEmbedding<num_heads = 3>(x, c, c, i)", 23, c=(9, 2), **ROTARY
    ),
    "the runtime's RotaryEmbedding": one_node(SEQUENCE, "ms.RotaryEmbedding(x, i, c, c)", c=(9, 2), **ROTARY),
    "QLinearConcat": one_node(BYTES, "ms.QLinearConcat<axis = 1>(s, z, x, s, z, x, s, z)", **SCALED),
    "QLinearAveragePool": one_node(
        BYTES, "ms.QLinearAveragePool<kernel_shape = [2, 2], channels_last = 1>(x, s, z, s, z)", **SCALED
    ),
    "QLinearWhere": one_node(
        BYTES, "ms.QLinearWhere(c, x, s, z, z, s, z, s, z)", c=ones("?", 3, 1, 1, 1), **SCALED
    ),
    "QLinearConv": one_node(
        BYTES, "ms.QLinearConv<channels_last = 1>(x, s, z, w, s, z, s, z)", w=ones("u1", 6, 4, 2, 2), **SCALED
    ),
    "NhwcMaxPool": one_node(BYTES, "ms.NhwcMaxPool<kernel_shape = [2, 2]>(x)"),
    "QGemm": one_node(
        "uint8[2, 4] x", "ms.QGemm<transB = 1>(x, s, z, w, s, z)", w=ones("u1", 3, 4), **SCALED
    ),
    "GatherBlockQuantized": one_node(
        "int64[3] x", "ms.GatherBlockQuantized<block_size = 32>(w, x, s)", w=ones("u1", 4, 16), s=(4, 1)
    ),
    "LinearClassifier": one_node("float[4, 3] x", LINEAR, results="y, scores"),
    "SVMClassifier": one_node("float[5, 1] x", SVM.format(**SIX, more=""), results="y, scores"),
    "with probabilities": one_node(
        "float[5, 1] x",
        SVM.format(**SIX, more=", prob_a = {six}, prob_b = {six}".format(**SIX)),
        results="y, scores",
    ),
    "TreeEnsembleClassifier": one_node("float[4, 3] x", TREE, results="y, scores"),
}


@pytest.mark.parametrize("name", RUN)
def test_what_onnxruntime_runs_has_its_shapes(name):
    assert_exact(RUN[name])


def test_a_classifier_needs_the_features_that_it_was_fitted_to():
    report = report_of(one_node("float[4, 2] x", LINEAR, results="y, scores"))
    assert [d.message for d in report.diagnostics] == ["it is fitted to 3 features, but gets f32[4, 2]"]


@pytest.mark.parametrize(("kernel", "ceil"), [(2, 0), (3, 0), (4, 0), (3, 1)])
@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
def test_a_pool_larger_than_its_input_is_a_warning(pool, kernel, ceil):
    node = f"{pool}<kernel_shape = [{kernel}, 2], strides = [2, 2], ceil_mode = {ceil}>(x)"
    model = one_node("float[1, 3, 1, 8] x", node, 11)
    report = report_of(model)
    assert found(report) == [("warning", "window", "y")]
    assert at(report.outputs[0].tensor, {}) == run(model)["y"]


@pytest.mark.parametrize(
    ("text", "opset"),
    [
        (
            "s = SequenceConstruct(x, x)\ny = SequenceMap<body = b (float[2, 3] a) => (c) { c = Relu(a) }>(s)",
            17,
        ),
        ('y = Scan<num_scan_inputs = 1, body = b (float a) => (c) { c = Relu(a) }>("", x)', 8),
    ],
)
def test_a_body_that_is_not_followed_counts_as_unchecked(text, opset):
    report = check(f"g (float[2, 3] x) => (y) {{ {text} }}", opset)
    assert (report.unchecked, report.diagnostics) == (["y"], [])


def in_constants(model):
    """`model` with a Constant node for each initializer."""
    for stored in model.graph.initializer:
        model.graph.node.insert(0, onnx.helper.make_node("Constant", [], [stored.name], value=stored))
    del model.graph.initializer[:]
    return model


def dequantized(array):
    model = one_node("float[2, 4] x", "MatMul(x, f)", 21, w=array, s=())
    model.graph.node.insert(0, onnx.helper.make_node("DequantizeLinear", ["w", "s"], ["f"]))
    return model


COUNTS = {
    "Constant nodes": (432, in_constants(one_node("float[1, 3, 8, 8] x", "Conv(x, w)", w=(16, 3, 3, 3)))),
    "a Constant that is a setting": (0, in_constants(one_node(IMAGE, "Resize(x, , s)", **DOUBLE))),
    "a norm without weights": (0, in_constants(one_node(SEQUENCE, "InstanceNormalization(x, g, g)", g=(5,)))),
    "16 bits": (32, dequantized(ones("i2", 4, 8))),
    "4 bits": (256, one_node("float[2, 32] x", PACKED, w=ones("u1", 8, 1, 16), s=(8,))),
    "a table of 4 bits": (128, RUN["GatherBlockQuantized"]),
    "QAttention": (216, RUN["QAttention"]),
    "a bias of i32": (
        15,
        one_node(
            "uint8[2, 4] x", "ms.QGemm(x, s, z, w, s, z, b)", w=ones("u1", 4, 3), b=ones("i4", 3), **SCALED
        ),
    ),
}


@pytest.mark.parametrize("name", COUNTS)
def test_parameters_count_wherever_they_are_kept(name):
    count, model = COUNTS[name]
    assert assert_exact(model).parameters == count


@pytest.mark.parametrize("quantizer", ["dynamic", "static"])
def test_a_model_keeps_its_shapes_and_parameters_through_the_quantiser(quantizer, tmp_path):
    quantization = need_module("onnxruntime.quantization")
    text = """g (float[batch, 3, 8, 8] x) => (float[batch, 5] y) {
        a = Conv(x, w, b)
        c = Sigmoid(a)
        d = Concat<axis = 1>(a, c)
        e = AveragePool<kernel_shape = [6, 6]>(d)
        f = Flatten(e)
        y = MatMul(f, v)
    }"""
    model, random = model_of(text, 17), np.random.default_rng(0)
    for name, shape in {"w": (4, 3, 3, 3), "b": (4,), "v": (8, 5)}.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(random.random(shape, "f"), name))
    onnx.save(model, tmp_path / "in.onnx")

    class Samples(quantization.CalibrationDataReader):
        left = [{"x": random.random((1, 3, 8, 8), "f")}]

        def get_next(self):
            return self.left.pop() if self.left else None

    paths = tmp_path / "in.onnx", tmp_path / "out.onnx"
    if quantizer == "dynamic":
        quantization.quantize_dynamic(*paths, per_channel=True, weight_type=quantization.QuantType.QUInt8)
    else:
        quantization.quantize_static(*paths, Samples(), quantization.QuantFormat.QOperator, per_channel=True)
    report = assert_exact(onnx.load(paths[1]), {"batch": 2})
    assert report.parameters == 152
    assert all(y.rank is not None for y in tensors(report).values())
