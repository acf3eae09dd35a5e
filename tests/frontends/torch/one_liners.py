"""Modules written in a line: `setup | body`, with `;` for a new line."""

import textwrap

import modelviz as mv

SOURCE = """\
import collections, copy, functools, heapq, itertools, math, operator, statistics
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

LIMIT = 3000

def cut(x, n):
    return x[: min(n, 2048)]

def rows(x):
    return len(x)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.most = 5000
        {setup}

    def forward(self, x):
{body}
"""


def source_of(case):
    setup, _, body = case.rpartition(" | ")
    return SOURCE.format(setup=setup, body=textwrap.indent(body.replace(";", "\n"), " " * 8))


def real(case):
    names = {"__name__": "net"}
    exec(source_of(case), names)
    return names["Net"]()


def check(folder, case, template):
    path = folder / "net.py"
    path.write_text(source_of(case))
    return mv.check(f"{path}:Net", {"x": template})


def errors(report):
    return [found for found in report.diagnostics if found.severity == "error"]
