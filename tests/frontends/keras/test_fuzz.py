"""Mutated configs and damaged files give a report or a refusal: never a traceback, nor an `internal` note.

For a long run, from tests/: python -m frontends.keras.test_fuzz SECONDS
"""

import json
import random
import zipfile
from functools import partial

from frontends.keras import test_functions, test_keras2, test_models
from frontends.keras.configs import report_on
from frontends.keras.draws import DRAWS, Dice
from frontends.keras.oracle import L, config_of, model_of, numpy
from frontends.keras.test_bad_files import GOOD, archive, hdf5
from frontends.lowering import lowered_kinds
from fuzz import campaign
from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.frontends.keras.rules import FUNCTIONS, LAYERS
from support import report_of

ODD = [
    *(None, True, 0, 1, 2, 3, -1, -7, 64, 10**9, 2**63 - 1, 10**30, 0.5, float("nan"), "", "x0", "same", "string"),
    *("channels_first", [], {}, [0], [1], [-1], [None], [1, 1], [0, 0], [-1, -1], [2, 3, 4], [[1, 2]], [[]]),
    *([None, None], [[0], [1, 2]], ["x0", 0, 0], [1] * 64, [2] * 70),
]  # fmt: skip
NOISE = ("_initializer", "_regularizer", "_constraint", "registered_name", "compile_config")


def without_noise(item):
    return {key: value for key, value in item.items() if not key.endswith(NOISE)}


def sound_configs():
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


def is_read(configs, seed):
    """Whether a mutant of one of `configs` gives a report. The alternative is a refusal."""
    dice = random.Random(seed)
    config = json.loads(dice.choice(configs))
    for _ in range(dice.randint(1, 3)):
        mutate(config, dice) if config else None
    try:
        lowered_kinds(campaign.survived(report_on(config)))
        return True
    except Malformed:
        return False


def damaged(seed, folder):
    """A .keras or .h5 file with some of its bytes changed."""
    dice, path = random.Random(seed), folder / "model.keras"
    if dice.random() < 0.9:  # an HDF5 file is read by another process, which is slow to start
        members = {"metadata.json": "{}", "config.json": GOOD, "model.weights.h5": ""}
        archive(path, members, dice.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))
    else:
        text = dice.choice([GOOD, numpy.bytes_(GOOD)])
        hdf5(path := folder / "model.h5", ["model_weights"], backend="tensorflow", model_config=text)
    data = bytearray(path.read_bytes())
    used = [at for at in range(len(data)) if any(data[max(at - 4, 0) : at + 1])]
    for at in dice.sample(used, dice.randint(1, 3)):
        data[at : at + dice.choice([*[1] * 20, 0, 9, len(data)])] = [dice.randrange(dice.choice([16, 256]))]
    path.write_bytes(data)
    return path


def test_a_mutated_config_is_handled():
    configs = sound_configs()
    assert sum(is_read(configs, seed) for seed in range(3000)) > 1500


def test_a_damaged_file_is_handled(tmp_path):
    reports = [campaign.survived(report_of(damaged(seed, tmp_path))) for seed in range(100)]
    assert 25 < sum(not report.ok for report in reports) < 100


def trial(configs, seed, folder):
    if seed % 40:
        is_read(configs, seed)
    else:
        campaign.survived(report_of(damaged(seed, folder)))


if __name__ == "__main__":
    campaign.main(partial(trial, sound_configs()))
