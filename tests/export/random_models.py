"""Seeded random model files that pass their check, with blocks, vars, repeats, copies and shared weights."""

import json
import random

from support import report_of_text

INPUTS = [
    *("f32[batch, width]", "f32[batch, 6, width]", "f32[batch, seq, 8]", "f32[batch, 4, 8, 12]"),
    *(
        "f32[batch, 6, 7, 4]",
        "i64[batch, seq]",
        "f32[batch, 4, 4, 6, 4]",
        "f64[batch, 4, 6]",
        "i32[batch, 6]",
    ),
]
ACTIVATIONS = ["relu", "gelu", "silu", "tanh", "softmax", "leaky_relu", "hard_silu", "quick_gelu", "linear"]
PLAIN = """relu6 hard_tanh exp sigmoid softsign mish softplus log_sigmoid elu selu celu hard_sigmoid log_softmax prelu
    log_sumexp dropout alpha_dropout drop_path spatial_dropout feature_alpha_dropout bias normalize flatten sin erf
    square negate abs sign floor cbrt is_nan logical_not stop_grad global_avg_pool global_max_pool global_lp_pool
    tril triu reverse transpose random_normal random_uniform positional_encoding rms_norm layer_norm batch_norm
    instance_norm rfft glu sum mean diff"""
PAIRS = """add subtract multiply divide max min pow atan2 logical_and matmul dot outer remainder
    concatenate stack cosine_similarity mean_squared_error l1_loss kl_divergence
    resize or_else"""


def random_layer(dice, names, width):
    """An entry, which may well not fit. `width` is a var that it can use."""
    pick = dice.choice
    ids = (
        ["none"] if "first" in names else [name for name in names if name in "xy"]
    )  # computed ones may be too high

    def size():
        return pick([2, 3, 4, 8, width, f"2*{width}", f"{width}//2", f"{width} + 1"])

    def axis():
        return pick([1, -1, 2, -2])

    def flag():
        return dice.random() < 0.5

    def window():
        padding = pick(["valid", "same", "causal", 1, 2, [[0, 1], [2, 1]], [1, 0]])
        return {
            "kernel_size": pick([1, 2, 3, "kernel", [3, 2]]),
            "strides": pick([1, 1, 2, 3]),
            "padding": padding,
        }

    def norm():
        return {"affine": True, "use_bias": flag(), "channel_index": pick([None, axis()])}

    def other():
        return [names[-1], pick(names)]

    makers = [
        lambda: {"op": pick(PLAIN.split())},
        lambda: {"op": pick(PLAIN.split() + ACTIVATIONS)},
        lambda: {"op": pick(PAIRS.split()), "inputs": other()},
        lambda: {"op": pick(["cross_entropy", "take", "take_along_axis"]), "inputs": [names[-1], pick(ids)]},
        lambda: {"op": pick(["add", "multiply", "max", "less"]), "inputs": [names[-1], pick([2, -0.5, width])]},
        lambda: {"op": "dense", "units": size(), "use_bias": "biased", "activation": pick([None, *ACTIVATIONS])},
        lambda: {"op": "dense", "units": size(), "trainable": flag()},
        lambda: {"op": "bilinear", "units": size(), "inputs": other()},
        lambda: {"op": "conv", "filters": size(), "groups": pick([1, 1, 2]), "dilation": pick([1, 2]), **window()},
        lambda: {"op": "conv", "filters": size(), "activation": pick(ACTIVATIONS), **window()},
        lambda: {"op": "conv_transpose", "filters": size(), "output_padding": pick([0, 0, 1]), **window()},
        lambda: {"op": "depthwise_conv", "channel_multiplier": pick([1, 2]), **window()},
        lambda: {"op": pick(["max_pool", "avg_pool", "lp_pool"]), **window()},
        lambda: {"op": "max_pool", "kernel_size": 3, "strides": 2, "ceil_mode": True},
        lambda: {"op": pick(["adaptive_avg_pool", "adaptive_max_pool"]), "output_size": pick([1, 2])},
        lambda: {"op": "upsample", "scale": 2, "method": pick(["nearest", "linear"])},
        lambda: {"op": "resize", "size": [5, size()], "method": pick(["nearest", "bilinear", "bicubic"])},
        lambda: {"op": "pad", "padding_config": pick([1, [[0, 2], [1, -1]]]), "value": 0.5},
        lambda: {"op": pick(["pixel_shuffle", "pixel_unshuffle"]), "scale": 2},
        lambda: {"op": pick(["batch_norm", "instance_norm", "layer_norm", "rms_norm"]), **norm()},
        lambda: {"op": "group_norm", "num_groups": 2, **norm()},
        lambda: {"op": "layer_norm", "axes": pick([[1, 2], [-1, 1]])},
        lambda: {"op": "dropout", "rate": "rate"},
        lambda: {"op": "embedding", "vocab_size": 9, "embedding_size": size(), "inputs": pick(ids)},
        lambda: {"op": "one_hot", "classes": 9, "inputs": pick(ids)},
        lambda: {"op": "positional_encoding", "learned": flag(), "max_length": pick([None, 400])},
        lambda: {"op": "attention", "heads": 2, "causal": flag(), "rotary": flag(), "kv_heads": pick([1, 2])},
        lambda: {"op": "attention", "heads": 3, "head_size": 4, "inputs": other()},
        lambda: {"op": "attention", "heads": 1, "causal": flag(), "inputs": dict(zip(("query", "mask"), other()))},
        lambda: {"op": "scaled_dot_product_attention", "causal": flag(), "inputs": [*other(), pick(names)]},
        lambda: {"op": pick(["lstm", "gru", "rnn"]), "units": size(), "activation": pick(["tanh", "relu"])},
        lambda: {"op": "bidirectional", "layer": {"op": pick(["lstm", "gru"]), "units": size()}},
        lambda: {"op": "relu", "inputs": f"{pick(names)}.{pick(['hidden', 'cell', 'indices', '1'])}"},
        lambda: {"op": "glu", "axis": axis(), "activation": pick(ACTIVATIONS)},
        lambda: {"op": "softmax", "axis": pick([1, [1, 2]])},
        lambda: {
            "op": pick(["sum", "mean", "variance", "reduce_max", "product", "any", "logsumexp"]),
            "axes": pick([[1], [-1], [1, 2]]),
            "keep_axes": flag(),
        },
        lambda: {"op": pick(["argmax", "median", "sort", "argsort", "cumulative_sum"]), "axis": axis()},
        lambda: {"op": "top_k", "k": 2},
        lambda: {"op": "split", "splits": pick([2, [1, 3]]), "axis": axis()},
        lambda: {"op": "reshape", "shape": pick([["batch", -1], ["batch", 2, -1], ["batch", -1, 2, 2]])},
        lambda: {"op": "transpose", "axes": pick([[0, 2, 1], [0, 3, 1, 2], [0, 2, 3, 1]])},
        lambda: {"op": pick(["new_axis", "roll"]), "axis": axis(), **pick([{}, {"shift": 2}])},
        lambda: {"op": "squeeze", "axes": [axis()]},
        lambda: {"op": "tile", "repetitions": [2]},
        lambda: {"op": "index", "at": pick([":, 0", "..., ::2", ":, None, 1:", "..., 3:0:-2", f":, :{width}"])},
        lambda: {"op": "slice_along_axis", "start_index": -2, "len": 2, "axis": axis(), "strides": pick([1, 2])},
        lambda: {"op": "rearrange", "pattern": "b ... (p c) -> b p (...) 1 c", "sizes": {"p": 2}},
        lambda: {"op": "einsum", "equation": "b...i,b...j->b...ij", "inputs": other()},
        lambda: {"op": "select", "inputs": [pick(names), names[-1], 0.0]},
        lambda: {"op": "clip", "min": 0, "max": 0.5},
        lambda: {"op": "as_type", "dtype": pick(["f32", "f32", "f64"])},
        lambda: {"op": pick(["param", "iota", "constant"]), "shape": [size()]},
    ]  # fmt: skip
    return pick(makers)()


def is_sound(model):
    """Also at real sizes: the check takes a least size for granted."""
    report = report_of_text(json.dumps(model))
    known = all(
        "?" not in str(y) and y.rank in range(6) for e in report.nodes.values() for y in e.result.outputs
    )
    if not (report.ok and known and isinstance(report.parameters, int) and not report.unchecked):
        return False
    is_free = any(not isinstance(p.scalars, int) for e in report.nodes.values() for p in e.result.params)
    if is_free or any(found.code == "size-condition" for found in report.diagnostics):
        return False
    given = {name: text.replace("batch", "2").replace("seq", "64") for name, text in model["inputs"].items()}
    report = report_of_text(json.dumps(model), given)
    outputs = [y for entry in report.nodes.values() for y in entry.result.outputs]
    return report.ok and all(isinstance(y.elements, int) and 0 < y.elements < 40_000 for y in outputs)


def random_model(seed):
    dice = random.Random(seed)
    model = {
        "framework": dice.choice(["torch", "torch", "nx", "keras"]),
        "channels": dice.choice([None, None, None, "first", "last"]),
        "vars": {"width": 4, "depth": 2, "kernel": 3, "rate": 0.25, "biased": True},
        "inputs": {"x": dice.choice(INPUTS)} | ({"y": dice.choice(INPUTS)} if dice.random() < 0.3 else {}),
        "blocks": {},
        "layers": [],
    }

    def grow(layers, names, width, count):
        for _ in range(60):
            if count == 0:
                break
            name = dice.choice(["layer ", "n", "forward", "x"]) + str(len(layers))
            entry = {"name": name, **random_layer(dice, names, width)}
            if dice.random() < 0.2:
                entry[dice.choice(["repeat", "copies"])] = dice.choice(["depth", 3])
            if dice.random() < 0.1 and layers:
                entry = {**dice.choice(layers), "name": name}
                entry["shares"] = dice.choice(layers)["name"]
            added = [entry, {"name": f"{name}s", "op": dice.choice(["add", "concatenate", "stack"])}]
            added = added if "copies" in entry else added[:1]
            layers += added
            if is_sound(model):
                names.append(added[-1]["name"])
                count -= 1
            else:
                del layers[-len(added) :]

    names = [*model["inputs"]]
    for part in range(dice.randint(1, 3)):
        grow(model["layers"], names, "width", dice.randint(1, 3))
        if dice.random() < 0.6:
            block = {
                "vars": {"inner": 6},
                "inputs": {"x": "[..., c]"},
                "layers": [{"op": "linear", "name": "first"}],
            }
            use = {"name": f"use{part}", "op": f"block{part}", "inputs": names[-1]}
            use |= dice.choice([{}, {"inner": "2*width"}]) | dice.choice(
                [{}, {}, {"repeat": "depth"}, {"repeat": 3}]
            )
            model["blocks"][use["op"]] = block
            model["layers"].append(use)
            grow(block["layers"], ["x", "first"], dice.choice(["inner", "c"]), dice.randint(1, 3))
            if is_sound(model):
                names.append(use["name"])
            else:
                model["layers"].pop()
    return model
