"""What the tests have in common."""

import importlib
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

from modelviz.cli.group import modelviz
from modelviz.graphlib.base.errors import Malformed
from modelviz.graphlib.frontends.common.request import Request, read_overrides
from modelviz.graphlib.frontends.native.file.document import read_document
from modelviz.graphlib.frontends.native.file.yaml_tree import read_tree
from modelviz.graphlib.infer import infer
from modelviz.graphlib.ir.model import Model
from modelviz.graphlib.load.target import load

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "samples"
NODE_MODULES = ROOT / "tests/tools/node_modules"


def cli(*arguments):
    """Run a command in this process. The result has `exit_code`, `stdout` and `stderr`."""
    return CliRunner().invoke(modelviz, [str(argument) for argument in arguments], catch_exceptions=False)


def process(*arguments, **options):
    """Run a command as users do, in a process of its own."""
    command = [str(Path(sys.executable).with_name("modelviz")), *map(str, arguments)]
    return subprocess.run(command, **{"capture_output": True, "text": True, "timeout": 300, **options})


def report_of(target, inputs=None, vars=None):
    """The engine's report on a path or an object."""
    return infer(load(target, Request(read_overrides(inputs or {}), vars or {})))


def report_of_text(text, inputs=None, vars=None):
    """The engine's report on a model file's text."""
    data = text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
    try:
        return infer(
            read_document(read_tree(data, "model.yaml"), Request(read_overrides(inputs or {}), vars or {}))
        )
    except Malformed as malformed:
        return infer(Model("model", diagnostics=[malformed.diagnostic], parsed=False))


def findings(report):
    return [(found.code, found.node) for found in report.diagnostics]


def gives(report):
    return [str(output.tensor) for output in report.outputs]


def lacking(what):
    """Skip for want of `what`. CI has everything, so there it is a failure."""
    if os.environ.get("MODELVIZ_ALL_TESTS"):
        pytest.fail(f"{what} is not installed")
    pytest.skip(f"needs {what}", allow_module_level=True)


def need_module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return lacking(name)


def need_program(name):
    return shutil.which(name) or lacking(name)


def need_npm(package):
    return NODE_MODULES / package if (NODE_MODULES / package).exists() else lacking(f"{package} from npm")
