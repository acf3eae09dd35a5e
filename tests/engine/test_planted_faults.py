"""Faults planted in the valid samples: one gives one error, and two independent ones give two."""

import copy
import json
import os
import random

import yaml

from modelviz.graphlib.ir.op import fields_of
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.shapes.tensor import Tensor
from support import SAMPLES, report_of_text

SEED = int(os.environ.get("MODELVIZ_SEED", 0))
MODELS = {
    path.name: yaml.safe_load(path.read_text())
    for path in sorted((*SAMPLES.glob("*.yaml"), *SAMPLES.glob("*.json")))
}
MODELS["mixtral.yaml"]["vars"]["depth"] = 2  # which keeps this quick
SIZES = "units filters embedding_size kernel_size strides padding heads kv_heads len feature_group_size in_features"


def layers_of(model):
    """Every layer, in blocks too, as a map that can be changed."""
    for body in model, *model.get("blocks", {}).values():
        body["layers"] = [{"op": layer} if isinstance(layer, str) else layer for layer in body["layers"]]
        yield from body["layers"]


def options_of(model, layer):
    return (
        []
        if layer["op"] in model.get("blocks", {}) or layer["op"] not in OPS
        else list(fields_of(OPS[layer["op"]]))
    )


def wrong_input(model, dice):
    name = dice.choice(list(model["inputs"]))
    dtype, dims = model["inputs"][name].rstrip("]").split("[")
    dims = dims.split(", ")
    match dice.choice(["dtype", "size", "rank"]):
        case "dtype":
            dtype = dice.choice(["f32", "f64", "f16", "i32", "u8", "bool", "c64"])
        case "size":
            dims[dice.randrange(len(dims))] = str(dice.choice([1, 2, 7, 30, 101, 2000]))
        case "rank":
            dims = dice.choice([dims[1:], [*dims, "5"]])
    model["x-inputs"] = {name: f"{dtype}[{', '.join(dims)}]"}  # as --input, so that `batch` stays defined
    return model["x-inputs"]


def wrong_layer(model, dice, layer=None, kinds=("size", "size", "axis", "dtype", "option")):
    layer = layer or dice.choice(list(layers_of(model)))
    options = options_of(model, layer)
    kind = dice.choice(kinds)
    if kind == "size" and (keys := [key for key in SIZES.split() if key in options]):
        key = dice.choice(keys)
        layer[key] = dice.choice([1, 2, 3, 5, 7, 100, 300])
    elif kind == "size" and "shape" in layer:
        key = "shape"
        at = dice.randrange(len(layer[key]) or 1)
        layer[key][at : at + 1] = [dice.choice([2, 7, 100])]
    elif kind == "axis" and (keys := [key for key in ("axis", "axes", "channel_index") if key in options]):
        key = dice.choice(keys)
        axis = dice.randint(-6, 6)
        layer[key] = [*layer.get(key, [0])[:-1], axis] if key == "axes" else axis
    elif kind == "dtype" and options:
        key = "dtype" if "dtype" in options else "param_dtype"
        layer[key] = dice.choice(["f16", "f64"])
    elif kind == "option" and (
        keys := [key for key in layer if key not in ("op", "name", "inputs", "expect")]
    ):
        key = dice.choice(keys)
        match dice.choice(["misspelt", "value", "zero", "missing"]):
            case "misspelt":
                layer[key + key[-1]] = layer.pop(key)
            case "value":
                layer[key] = f"wrng{len(str(layer))}"
            case "zero":
                layer[key] = 0
            case "missing":
                del layer[key]
    else:
        return None
    return key, dict(layer)


def check(model):
    report = report_of_text(json.dumps(model, indent=1), model.get("x-inputs"))
    assert all(found.code != "internal" for found in report.diagnostics), report.diagnostics
    return report, [found for found in report.diagnostics if found.severity == "error"]


def test_one_fault_gives_one_error():
    dice, knock_ons, broken = random.Random(SEED), [], 0
    while broken < 500:
        name = dice.choice(list(MODELS))
        model = copy.deepcopy(MODELS[name])
        change = (wrong_input if dice.random() < 0.15 else wrong_layer)(model, dice)
        errors = check(model)[1] if change else []
        broken += bool(errors)
        if len(errors) > 1:
            knock_ons.append(f"{name} {change}: {[(error.node, error.message) for error in errors]}")
    assert not knock_ons, "\n".join(knock_ons)


def arriving(report, id):
    return [report.carried(edge) for edge in report.nodes[id].edges] if id in report.nodes else None


def test_two_independent_faults_give_two():
    """Independent: neither changes what arrives at the node where the other shows."""
    dice, misses, pairs = random.Random(SEED), [], 0
    while pairs < 100:
        name = dice.choice([name for name, model in MODELS.items() if len(model["layers"]) > 2])
        both, alone = copy.deepcopy(MODELS[name]), []
        for index in dice.sample(range(len(list(layers_of(both)))), 2):
            model = copy.deepcopy(MODELS[name])
            layer = list(layers_of(model))[index]
            report, errors = check(model) if wrong_layer(model, dice, layer) else (None, [])
            if not errors:
                break
            alone.append((report, errors[0].node))
            target = list(layers_of(both))[index]
            target.clear()
            target.update(layer)
        if len(alone) < 2 or alone[0][1] == alone[1][1]:
            continue
        report, errors = check(both)
        befores = [(arriving(own, id), arriving(report, id)) for own, id in alone]
        if all(b is not None and len(a) == len(b) and all(map(Tensor.looks_like, a, b)) for a, b in befores):
            pairs += 1
            if len(errors) != 2:
                misses.append(f"{name}: {[own.diagnostics for own, _ in alone]} gave {errors}")
    assert not misses, "\n".join(misses)
