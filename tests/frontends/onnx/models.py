"""Small ONNX models from text, and onnxruntime as their judge."""

import numpy as np

from frontends.lowering import unfaithful
from modelviz.graphlib.shapes import sizes
from support import need_module, report_of

onnx = need_module("onnx")


def model_of(text, opset=18):
    """A model in ONNX's text syntax. Each node is named after its first output."""
    imports = f'"" : {opset}, "local" : 1, "com.microsoft" : 1, "ai.onnx.ml" : 3'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]>\n{text}")
    for graph in graphs_in(model.graph):
        for node in graph.node:
            node.name = node.name or node.output[0]
    return model


def graphs_in(graph):
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from graphs_in(attribute.g)


def with_weights(model, **shapes):
    for name, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, np.float32), name))
    return model


def check(text, opset=18, inputs=None, **weights):
    return report_of(with_weights(model_of(text, opset), **weights), inputs)


def found(report):
    return [(d.severity, d.code, d.node) for d in report.diagnostics]


def outputs(report):
    """The model's outputs, once it is plain that nothing was found."""
    assert [d.message for d in report.diagnostics] == []
    return [str(output.tensor) for output in report.outputs]


def tensors(report):
    return {
        entry.output_name(index): tensor
        for entry in report.nodes.values()
        for index, tensor in enumerate(entry.result.outputs)
    }


def run(model, binding=()):
    """Every computed tensor's dtype and shape, from onnxruntime. It raises if the model can't run."""
    from modelviz.graphlib.frontends.onnx.read.protos import DTYPES

    runtime = need_module("onnxruntime")
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    names = [name for node in model.graph.node if node.op_type != "Constant" for name in node.output if name]
    del copy.graph.output[:], copy.graph.value_info[:]
    copy.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    feed = {}
    for given in model.graph.input:
        declared = given.type.tensor_type
        shape = [binding[dim.dim_param] if dim.dim_param else dim.dim_value for dim in declared.shape.dim]
        feed[given.name] = np.ones(shape, onnx.helper.tensor_dtype_to_np_dtype(declared.elem_type))
    values = runtime.InferenceSession(copy.SerializeToString(), options).run(None, feed)
    return {
        name: (DTYPES[onnx.helper.np_dtype_to_tensor_dtype(value.dtype)], value.shape)
        for name, value in zip(names, values)
        if isinstance(value, np.ndarray)
    }


def at(tensor, binding):
    """The dtype and shape of `tensor`, with numbers for its names."""
    return tensor.dtype, tensor.shape and tuple(sizes.substitute(size, binding) for size in tensor.shape)


def assert_exact(model, *bindings):
    """Every tensor is what onnxruntime gives, and nothing is reported."""
    report = report_of(model)
    assert (report.diagnostics, report.unchecked) == ([], []), report.diagnostics
    assert not (wrong := unfaithful(report)), wrong
    inferred = tensors(report)
    for binding in bindings or [{}]:
        real = run(model, binding)
        assert {name: at(inferred[name], binding) for name in real} == real
    return report
