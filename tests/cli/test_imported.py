"""`check` and `diff` on models from other frameworks, whose names are counted in other ways."""

import json
import zipfile

from modelviz.graphlib.analysis.diff.changes import compare
from support import cli, need_module, report_of


def changes(old, new, inputs=None):
    diff = compare(report_of(old, inputs), report_of(new, inputs))
    return [(change.status, (change.new or change.old).id, *change.edits) for change in diff.changes]


def keras_json(*layers):
    entries = [{"class_name": "InputLayer", "config": {"name": "x", "batch_shape": [None, 8]}}]
    entries += [{"class_name": "Dense", "config": {"name": name, "units": units}} for name, units in layers]
    return json.dumps({"class_name": "Sequential", "config": {"layers": entries}})


def onnx_chain(*ops):
    onnx = need_module("onnx")
    names = ["x", *(f"t{number}" for number in range(len(ops)))]
    nodes = [
        onnx.helper.make_node(op, [names[at]], [names[at + 1]], f"/{at}/{op}") for at, op in enumerate(ops)
    ]
    first, last = (onnx.helper.make_tensor_value_info(names[at], 1, ["batch", 8]) for at in (0, -1))
    return onnx.helper.make_model(onnx.helper.make_graph(nodes, "net", [first], [last]))


def test_one_keras_layer_is_inserted(write):
    old = write("old.json", keras_json(("dense", 4)))
    new = write("new.json", keras_json(("dense", 8), ("dense_1", 4)))
    assert changes(old, new) == [("added", "dense")]


def test_a_keras_option_is_named(write):
    old, new = (write(f"{units}.json", keras_json(("head", units))) for units in (4, 5))
    assert changes(old, new) == [("changed", "head", ("units", "4", "5"))]


def test_one_onnx_node_is_inserted():
    assert changes(onnx_chain("Relu", "Tanh"), onnx_chain("Sigmoid", "Relu", "Tanh")) == [
        ("added", "/0/Sigmoid")
    ]


def test_one_torch_module_is_inserted():
    nn = need_module("torch").nn
    old = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))
    new = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 2))
    assert changes(old, new, {"input": "f32[batch, 8]"}) == [("added", "0")]


def test_onnx_and_keras_files_in_a_folder_are_models(write):
    need_module("onnx").save(onnx_chain("Relu"), "a.onnx")
    with zipfile.ZipFile("b.keras", "w") as archive:
        archive.writestr("config.json", keras_json(("head", 4)))
    write("c.onnx", "")
    write("d.yaml", "vars: {width: 1}\ninputs:\n  y: f32[width]\nlayers: [relu]")
    result = cli("check", "--format", "json", "--input", "x=f32[3, 8]", "--set", "width=5")
    models = json.loads(result.stdout)["models"]
    assert result.exit_code == 1
    assert {model["path"]: [output["shape"] for output in model["outputs"]] for model in models} == {
        "a.onnx": [[3, 8]],
        "b.keras": [[3, 4]],
        "c.onnx": [],
        "d.yaml": [[5]],
    }
