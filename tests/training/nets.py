"""Small modules from a constructor and a forward, in which `; ` parts the lines and `{wrong|right}` marks a fault."""

import re
import textwrap

import modelviz as mv

HEADER = "import copy, math, random\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


def source_of(constructor, forward, takes):
    def indented(text):
        return textwrap.indent(text.replace("; ", "\n"), " " * 8)

    return (
        f"{HEADER}class Net(nn.Module):\n    def __init__(self):\n        super().__init__()\n{indented(constructor)}\n"
        f"    def forward(self, {takes}):\n{indented(forward)}\n"
    )


def sides_of(source):
    return [re.sub(r"\{(.*?)\|(.*?)\}", rf"\{side}", source) for side in (1, 2)]


def findings(source, inputs, path, batch="batch", **options):
    """All but the notes that say nothing of the model."""
    path.write_text(source)
    report = mv.check(
        f"{path}:Net", {name: each.replace("B", batch) for name, each in inputs.items()}, **options
    )
    return [d for d in report.diagnostics if d.severity != "note" or d.code == "check-skipped"]


def lines_of(found):
    return [found.line, *(place.location.line for place in found.related)]


def marked_line(source):
    return next(at for at, text in enumerate(source.splitlines(), 1) if "#!" in text)
