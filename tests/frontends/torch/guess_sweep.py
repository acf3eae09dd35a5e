"""Checks torchvision's classifiers and 50 of timm's models with no input given. It takes some minutes.

python tests/frontends/torch/guess_sweep.py
"""

import random

import timm
import torchvision

import modelviz as mv


def timm_names():
    """One model from each of 50 families, drawn with a fixed seed."""
    draw = random.Random(0)
    families = [family for family in timm.list_modules() if timm.list_models(module=family)]
    return [draw.choice(timm.list_models(module=family)) for family in draw.sample(families, 50)]


def is_checked(name):
    try:
        report = mv.check(name)
    except mv.ModelvizError as error:
        print(name, "is refused:", error, flush=True)
        return False
    others = [found.code for found in report.diagnostics if found.code != "guessed-input"]
    print(name, list(report.outputs.values()), *others, *report.unchecked, flush=True)
    return report.ok and bool(report.outputs) and not report.unchecked


if __name__ == "__main__":
    libraries = {
        "timm": [f"timm:create_model('{name}')" for name in timm_names()],
        "torchvision": [
            f"torchvision.models:{name}" for name in torchvision.models.list_models(torchvision.models)
        ],
    }
    for library, names in libraries.items():
        print(f"{library}: {sum(map(is_checked, names))} of {len(names)} checked")
