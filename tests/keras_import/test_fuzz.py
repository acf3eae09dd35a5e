"""Mutated configs give a report or a refusal: never a traceback, and never an `internal` note."""

import json
import os
import random

import pytest
from keras_import import test_functions, test_keras2, test_models
from keras_import.configs import report_on
from keras_import.draws import DRAWS, Dice
from keras_import.oracle import L, config_of, model_of

from modelviz.graphlib.diagnostics import Malformed
from modelviz.graphlib.importers.keras.functions import FUNCTIONS
from modelviz.graphlib.importers.keras.layers import LAYERS

ROUNDS = int(os.environ.get("MODELVIZ_KERAS_MUTANTS", 3000))
ODD = [
    *(None, True, 0, 1, 2, 3, -1, -7, 64, 10**9, 2**63 - 1, 10**30, 0.5, float("nan"), "", "x0", "same", "string"),
    *("channels_first", [], {}, [0], [1], [-1], [None], [1, 1], [0, 0], [-1, -1], [2, 3, 4], [[1, 2]], [[]]),
    *([None, None], [[0], [1, 2]], ["x0", 0, 0], [1] * 64, [2] * 70),
]  # fmt: skip
NOISE = ("_initializer", "_regularizer", "_constraint", "registered_name", "compile_config")


def without_noise(item):
    return {key: value for key, value in item.items() if not key.endswith(NOISE)}


@pytest.fixture(scope="module")
def seeds():
    models = [test_models.tangled(), test_models.with_custom_layers()]
    for name, (draw, n) in DRAWS.items():
        models.append(model_of(*draw(Dice(name), getattr(L, name, L.GroupQueryAttention), n)))
    for call in test_functions.EACH_CALL:
        models.append(test_functions.model_with(call, 4))
    configs = [*map(config_of, models), test_keras2.seq2seq()]
    configs += [test_keras2.with_call(function, keywords) for function, keywords, _ in test_keras2.CALLS]
    return [json.dumps(json.loads(json.dumps(config), object_hook=without_noise)) for config in configs]


def places(config):
    found, pending = [], [config]
    while pending:
        holder = pending.pop()
        for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
            found.append((holder, key))
            pending += [holder[key]] * isinstance(holder[key], dict | list)
    return found


def mutate(config, dice):
    everywhere = places(config)
    holder, key = dice.choice(everywhere)
    shapes = [holder for holder, key in everywhere if key == "batch_shape"]
    classes = [holder for holder, key in everywhere if key == "inbound_nodes"]
    match dice.randrange(8):
        case 0:
            del holder[key]
        case 1:
            other, at = dice.choice(everywhere)
            holder[key] = json.loads(json.dumps(other[at]))
        case 2 if shapes:
            shape = [dice.choice([None, 0, 1, 2, 6, 2**62]) for _ in range(dice.randint(0, 6))]
            dice.choice(shapes)["batch_shape"] = dice.choice([shape, shape, shape, None])
        case 3 if classes:
            entry = dice.choice(classes)
            entry["class_name"] = dice.choice(
                sorted(FUNCTIONS if ".ops" in str(entry.get("module")) else LAYERS)
            )
        case 4 | 5 if classes and isinstance(options := dice.choice(classes).get("config"), dict) and options:
            options[dice.choice(sorted(options))] = json.loads(json.dumps(dice.choice(ODD)))
        case _:
            holder[key] = json.loads(json.dumps(dice.choice(ODD)))


def test_a_mutated_config_is_handled(seeds):
    failures, read = {}, 0
    for number in range(ROUNDS):
        dice = random.Random(number)
        config = json.loads(dice.choice(seeds))
        for _ in range(dice.randint(1, 3)):
            mutate(config, dice) if config else None
        try:
            report = report_on(config)
            for entry in report.nodes.values():
                entry.node.op.describe()
        except Malformed:
            continue
        except Exception as error:
            failures.setdefault(repr(error)[:80], number)
            continue
        read += 1
        for note in report.diagnostics:
            if note.code == "internal":
                failures.setdefault(f"{report.nodes[note.node].node.op.kind}: {note.message[35:110]}", number)
    assert failures == {}
    assert read > ROUNDS / 2
