"""What is exported from ONNX and Keras computes what they compute, or is refused.

The frameworks lay their weights out in different orders, so here every weight is the same number.
"""

import numpy
import pytest

from support import need_module, report_of

torch = need_module("torch")
same_values = need_module("export.same_values")

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

WEIGHT = 0.15


def fault_in(report, inputs, run):
    """False if the export is refused. Otherwise words for how it differs from `run()`, or None."""
    module = same_values.exported_module(report) if report.ok else None
    if module is None:
        return False
    for weight in module.parameters():
        weight.data.fill_(WEIGHT)
    wanted = run()
    try:
        with torch.no_grad():
            return same_values.difference(module(*(torch.tensor(x.copy()) for x in inputs)), wanted)
    except Exception as error:
        return f"the export raised {error!r}"[:200]


def assert_all_agree(faults, least):
    print(sum(fault is None for fault in faults.values()), "of", len(faults), "compared")
    assert not any(faults.values()), "\n".join(f"{name}: {fault}" for name, fault in faults.items() if fault)
    assert sum(fault is None for fault in faults.values()) > least


def with_stored_inputs(onnx, model, inputs, changed):
    """`model` with every input but the first stored in it. Those in `changed` are filled with another number."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    for given, value in [*zip(model.graph.input, inputs)][1:]:
        value = numpy.full_like(value, changed[given.name]) if given.name in changed else value
        copy.graph.initializer.append(onnx.numpy_helper.from_array(value, given.name))
    del copy.graph.input[1:]
    return copy


def test_the_cases_of_every_onnx_operator():
    onnx, reference = need_module("onnx"), need_module("onnx.reference")
    faults = {}
    for case in need_module("onnx.backend.test.case.node").collect_testcases(None):
        inputs, outputs = case.data_sets[0]
        arrays = [*inputs, *outputs]
        is_plain = all(
            isinstance(x, numpy.ndarray | numpy.generic)
            and x.dtype.name in ("float32", "int32", "int64", "bool")
            for x in arrays
        )
        if (
            not (inputs and is_plain and all(x.size for x in arrays))
            or len(case.model.graph.node) > 1
            or "top_k_same_values" in case.name  # which of equal entries wins is up to PyTorch
        ):
            continue
        inputs = [*map(numpy.asarray, inputs)]
        report = report_of(with_stored_inputs(onnx, case.model, inputs, {}))
        changed = {
            id: WEIGHT for id, entry in report.nodes.items() if getattr(entry.node.op, "is_weight", False)
        }
        if case.model.graph.node[0].op_type == "BatchNormalization":
            changed.update(zip(case.model.graph.node[0].input[3:], (0, 1)))
        model = with_stored_inputs(onnx, case.model, inputs, changed)

        def run(model=model, x=inputs[0], outputs=outputs, changed=changed):
            return (
                reference.ReferenceEvaluator(model).run(None, {model.graph.input[0].name: x})
                if changed
                else outputs
            )

        faults[case.name] = fault_in(report_of(model) if changed else report, inputs[:1], run)
    assert_all_agree(faults, 400)


def keras_fault(model):
    from frontends.keras.configs import report_on
    from frontends.keras.oracle import config_of, keras

    dice = numpy.random.default_rng(0)
    shapes = [[2, *(size or 12 for size in x.shape[1:])] for x in model.inputs]
    if any(x.dtype == "string" for x in model.inputs):
        return False
    takes_ids = any("Embedding" in type(layer).__name__ for layer in model.layers)
    inputs = [
        (
            dice.normal(0, 2, shape) if "float" in x.dtype and not takes_ids else dice.integers(0, 2, shape)
        ).astype(x.dtype)
        for x, shape in zip(model.inputs, shapes)
    ]

    def run():
        for weight in model.trainable_weights:
            weight.assign(numpy.full(weight.shape, WEIGHT))
        with torch.no_grad():
            return keras.tree.flatten(model(inputs if len(inputs) > 1 else inputs[0], training=False))

    return fault_in(report_on(config_of(model)), inputs, run)


def test_every_keras_layer():
    from frontends.keras.draws import DRAWS, Dice
    from frontends.keras.oracle import TRIALS, model_of
    from frontends.keras.test_layers import layer_class

    faults = {}
    for name, (draw, n) in DRAWS.items():
        dice = Dice(f"values {name}")
        for _ in range(TRIALS // 2):
            model = model_of(*draw(dice, layer_class(name), n))
            config = {
                key: value
                for key, value in model.layers[-1].get_config().items()
                if value and "izer" not in key
            }
            faults[f"{name} {config}"] = keras_fault(model)
    assert_all_agree(faults, 100)


def test_keras_functions():
    from frontends.keras.oracle import model_of, ops
    from frontends.keras.test_functions import EACH_CALL, _public, arithmetic, core, model_with

    models = {
        call: model_with(call, 4)
        for call in EACH_CALL
        if "ids" not in call or "take" not in call and "one_hot" not in call
    }
    for name in _public(
        1, arithmetic.unary, arithmetic.gelu, arithmetic.same_shape, core.sloped, arithmetic.reduction
    ):
        models[name] = model_of(getattr(ops, name), ("int32" if "bitwise" in name else "float32", 3, 4))
    for name in {*_public(2, arithmetic.binary)} - {"dot", "outer"}:
        dtype = "int32" if any(word in name for word in ("bitwise", "shift", "gcd", "lcm")) else "float32"
        models[name] = model_of(getattr(ops, name), (dtype, 3, 4), (dtype, 3, 4))
    assert_all_agree({name: keras_fault(model) for name, model in models.items()}, 120)
