"""`framework: keras` in a model file, against live Keras."""

import itertools
import json
import random
import warnings

import pytest

from frontends.keras.oracle import TRIALS, L, counts, keras, ops
from modelviz.graphlib.shapes.dtypes import read_dtype
from modelviz.graphlib.shapes.policies import POLICIES
from modelviz.graphlib.shapes.tensor import Tensor
from support import report_of_text

NARROW = ["bool", "uint8", "int8", "int16", "int32", "float16", "bfloat16", "float32"]
ALL = [*NARROW, "uint16", "uint32", "uint64", "int64", "float64", "complex64", "complex128"]


@pytest.fixture
def as_on_tensorflow():
    before = keras.config.x64_mode()
    keras.config.set_x64_mode("explicit_x64")
    yield
    keras.config.set_x64_mode(before)


def test_promotion_is_that_of_result_type(as_on_tensorflow):
    policy = POLICIES["keras"]
    for a, b in itertools.product(ALL, [*ALL, 2, 0.5]):
        other = Tensor(read_dtype(b)) if isinstance(b, str) else policy.scalar(b)
        want = keras.backend.result_type(a, b if isinstance(b, str) else type(b))
        assert policy.promote([Tensor(read_dtype(a)), other]) == read_dtype(want), (a, b)


def ours(op, options, inputs):
    names = {f"x{slot}": f"{dtype}{list(shape)}" for slot, (dtype, shape) in enumerate(inputs)}
    layer = {"name": "y", "op": op, "inputs": list(names), **options}
    report = report_of_text(json.dumps({"framework": "keras", "inputs": names, "layers": [layer]}))
    return (str(report.outputs[0].tensor), report.parameters) if report.ok else "refused"


def spelt(y):
    y = keras.tree.flatten(y)[0]
    return f"{read_dtype(y.dtype)}{list(y.shape)}"


UNARY = """abs=absolute negate=negative sign sqrt rsqrt exp expm1 log log1p sin cos tanh erf floor ceil round relu relu6
    sigmoid silu gelu softplus softmax logical_not is_nan=isnan sum product=prod mean variance=var reduce_max=max
    reduce_min=min standard_deviation=std logsumexp all any argmax argmin median real conjugate"""
BINARY = """add subtract multiply divide pow=power max=maximum min=minimum remainder=mod equal greater logical_and
    atan2=arctan2 matmul outer"""
TWINS = {
    **{name: (1, {}, None) for name in UNARY.split()},
    **{name: (2, {}, None) for name in BINARY.split()},
    "cumulative_sum": (1, {"axis": 1}, lambda x: ops.cumsum(x, 1)),
    "argsort": (1, {"axis": 1}, lambda x: ops.argsort(x, 1)),
    "concatenate": (2, {"axis": 1}, lambda a, b: ops.concatenate([a, b], 1)),
    "stack": (2, {}, lambda a, b: ops.stack([a, b])),
}


@pytest.mark.parametrize("name", TWINS)
def test_an_op_gives_the_dtype_that_keras_does(name):
    """Wherever Keras's own inference and a run agree with each other."""
    op, _, theirs = name.partition("=")
    count, options, run = TWINS[name]
    run = run or getattr(ops, theirs or op)
    misses, compared = [], 0
    for dtypes in itertools.product(NARROW, repeat=count):
        try:
            with warnings.catch_warnings(action="ignore"):
                want = spelt(run(*(ops.ones((3, 3), dtype) for dtype in dtypes)))
            if want != spelt(run(*(keras.KerasTensor((3, 3), dtype) for dtype in dtypes))):
                continue
        except (RuntimeError, TypeError, ValueError):
            continue
        compared += 1
        got = ours(op, options, [(dtype, (3, 3)) for dtype in dtypes])
        if got != (want, 0) and (op, dtypes) not in BACKEND_QUIRKS:
            misses.append((dtypes, got, want))
    assert compared
    assert misses == []


BACKEND_QUIRKS = {
    ("sum", ("uint8",)),  # PyTorch has no u32, so that backend gives i32
    ("product", ("uint8",)),
    ("matmul", ("int8", "int8")),  # i32, for quantized weights
}


def _window(dice):
    return {"strides": dice.randint(1, 3), "padding": dice.choice(["valid", "same"])}


LAYERS = {
    "dense": lambda dice: ({"units": 5}, L.Dense(5), 2 + dice.randint(0, 2)),
    "embedding": lambda dice: ({"vocab_size": 9, "embedding_size": 3}, L.Embedding(9, 3), 2),
    "conv": lambda dice: ({"filters": 5, "kernel_size": 3, **(w := _window(dice))}, L.Conv2D(5, 3, **w), 4),
    "conv_transpose": lambda dice: (
        {"filters": 5, "kernel_size": (k := dice.randint(1, 4)), **(w := _window(dice))},
        L.Conv2DTranspose(5, k, **w),
        4,
    ),
    "depthwise_conv": lambda dice: (
        {"channel_multiplier": 2, "kernel_size": 3, **(w := _window(dice))},
        L.DepthwiseConv2D(3, depth_multiplier=2, **w),
        4,
    ),
    "max_pool": lambda dice: ({"kernel_size": 2, **(w := _window(dice))}, L.MaxPooling2D(2, **w), 4),
    "avg_pool": lambda dice: ({"kernel_size": 3}, L.AveragePooling2D(3), 4),
    "global_avg_pool": lambda dice: ({}, L.GlobalAveragePooling2D(), 4),
    "batch_norm": lambda dice: ({}, L.BatchNormalization(), dice.randint(2, 4)),
    "layer_norm": lambda dice: ({}, L.LayerNormalization(), dice.randint(2, 4)),
    "group_norm": lambda dice: ({"num_groups": 1}, L.GroupNormalization(1), 4),
    "rms_norm": lambda dice: ({}, L.RMSNormalization(), 3),
    "flatten": lambda dice: ({}, L.Flatten(), dice.randint(2, 4)),
    "lstm": lambda dice: ({"units": 5}, L.LSTM(5, return_sequences=True), 3),
    "gru": lambda dice: ({"units": 5}, L.GRU(5, return_sequences=True), 3),
    "bidirectional": lambda dice: (
        {"layer": {"op": "lstm", "units": 5}},
        L.Bidirectional(L.LSTM(5, return_sequences=True)),
        3,
    ),
}


@pytest.mark.parametrize("op", LAYERS)
def test_a_layer_has_the_shape_and_parameters_of_its_twin(op):
    dice = random.Random(op)
    for _ in range(TRIALS):
        options, layer, rank = LAYERS[op](dice)
        shape = [dice.randint(4, 9) for _ in range(rank)]
        weighted = op not in ("flatten", "max_pool", "avg_pool", "global_avg_pool")
        dtype = dice.choice(["float32", "float16"]) if weighted else "float32"
        want = spelt(layer(ops.ones(shape, dtype))), counts(layer)[0]
        assert ours(op, options, [(dtype, shape)]) == want, (options, dtype, shape)
