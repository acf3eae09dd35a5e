"""The flags that every command which reads a model has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from modelviz.graphlib.diagnostics import ModelvizError, quote
from modelviz.graphlib.infer import infer
from modelviz.graphlib.inputs import read_overrides
from modelviz.graphlib.load import load
from modelviz.graphlib.load.request import Request
from modelviz.graphlib.report import Report

Command = TypeVar("Command", bound=Callable[..., Any])


def model_options(command: Command) -> Command:
    """Adds `--input` and `--set`, which arrive as `inputs` and `settings`."""
    inputs = click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="NAME=TEMPLATE",
        help='Give an input this template, as in "x=f32[1, 8]".',
    )
    settings = click.option(
        "--set", "settings", multiple=True, metavar="VAR=VALUE", help="Give a var this value."
    )
    return inputs(settings(command))


def read_request(inputs: Sequence[str], settings: Sequence[str]) -> Request:
    return Request(
        read_overrides(_pairs(inputs, '--input "x=f32[1, 8]"')), _pairs(settings, "--set width=64")
    )


def report_on(target: str, inputs: Sequence[str], settings: Sequence[str]) -> Report:
    return infer(load(target, read_request(inputs, settings)))


def _pairs(arguments: Sequence[str], example: str) -> dict[str, str]:
    pairs = {}
    for argument in arguments:
        name, sign, value = argument.partition("=")
        if not sign or not name.strip() or "[" in name:
            raise ModelvizError(f"{quote(argument)} needs a name and =, as in {example}")
        pairs[name.strip()] = value.strip()
    return pairs
