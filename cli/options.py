"""The flags that every command which reads a model has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from modelviz.cli.reading import read_report
from modelviz.graphlib.base.codes import CODES, FILE_ERRORS
from modelviz.graphlib.base.errors import ModelvizError
from modelviz.graphlib.base.wording import quote
from modelviz.graphlib.frontends.common.given_inputs import read_inputs
from modelviz.graphlib.frontends.common.request import Request
from modelviz.graphlib.ir.report import Report

Command = TypeVar("Command", bound=Callable[..., Any])


def model_options(command: Command) -> Command:
    """Adds `--input`, `--set` and `--timeout`, which arrive as `inputs`, `settings` and `timeout`."""
    inputs = click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="NAME=TEMPLATE",
        help='Give an input this template, as in "x=f32[1, 8]", or a plain value.',
    )
    settings = click.option(
        "--set", "settings", multiple=True, metavar="VAR=VALUE", help="Give a var this value."
    )
    return inputs(settings(timeout_option(command)))


def report_options(command: Command) -> Command:
    """Adds `--format`, `--strict` and `--ignore`, which arrive as `form`, `strict` and `ignore`."""
    forms = click.Choice(("text", "json", "github", "sarif", "junit"))
    form = click.option("--format", "form", type=forms, default="text", show_default=True)
    strict = click.option(
        "--strict/--no-strict", default=None, help="Also fail on warnings and unchecked nodes."
    )
    ignore = click.option(
        "--ignore", multiple=True, metavar="CODE", shell_complete=_ignorable, help="Leave out this code."
    )
    return form(strict(ignore(command)))


def _ignorable(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    return [code for code in CODES if code.startswith(typed) and code not in FILE_ERRORS]


def timeout_option(command: Command) -> Command:
    help = "End a Python model that runs longer than this; 0 is never.  [default: 300; 1800 for run]"
    return click.option("--timeout", type=click.FloatRange(min=0), metavar="SECONDS", help=help)(command)


def allow_write_option(command: Command) -> Command:
    help = "Let the script's writes below this path be real. May be repeated."
    return click.option("--allow-write", multiple=True, type=click.Path(), help=help)(command)


def read_request(inputs: Sequence[str], settings: Sequence[str]) -> Request:
    request = read_inputs(_pairs(inputs, '--input "x=f32[1, 8]"'))
    return request._replace(vars=_pairs(settings, "--set width=64"))


def report_on(target: str, inputs: Sequence[str], settings: Sequence[str], timeout: float | None) -> Report:
    return read_report(target, read_request(inputs, settings), timeout)


def _pairs(arguments: Sequence[str], example: str) -> dict[str, str]:
    pairs = {}
    for argument in arguments:
        name, sign, value = argument.partition("=")
        if not sign or not name.strip() or "[" in name:
            raise ModelvizError(f"{quote(argument)} needs a name and =, as in {example}")
        pairs[name.strip()] = value.strip()
    return pairs


def picture_options(command: Command) -> Command:
    """Adds the flags that say what to draw, but not where or in which format.

    They arrive as `inputs`, `settings`, `timeout`, `exit_zero` and the fields of `Options`.
    """
    from modelviz.render.picture.view import (  # `check` starts without it
        DETAILS,
        DIRECTIONS,
        LAYOUTS,
        LEAST_WIDTH,
        STYLES,
        THEMES,
        read_details,
        read_labels,
    )

    options = [
        click.option("--direction", type=click.Choice(DIRECTIONS), default="top-down", show_default=True),
        click.option(
            "--depth",
            type=click.IntRange(min=0),
            metavar="N",
            help="Open N levels of blocks.  [default: as many as fit a page]",
        ),
        click.option(
            "--focus",
            multiple=True,
            metavar="BLOCK",
            help="Open this block and close the others. May be repeated.",
        ),
        click.option("--only", metavar="BLOCK", help="Draw this block alone, with its inputs and outputs."),
        click.option("--unfold", is_flag=True, help="Draw every layer of every copy of a repeated block."),
        click.option(
            "--plumbing", is_flag=True, help="Draw an imported model's views, casts and weights too."
        ),
        click.option(
            "--style",
            type=click.Choice(STYLES),
            default="detailed",
            show_default=True,
            help="compact is the figure for a paper.",
        ),
        click.option(
            "--hide",
            multiple=True,
            metavar="WHAT",
            callback=lambda context, option, lists: read_details(lists),
            help=f"Leave out any of {','.join(DETAILS)}.",
        ),
        click.option(
            "--label",
            "labels",
            multiple=True,
            metavar="NAME=TEXT",
            callback=lambda context, option, labels: read_labels(labels),
            help="Title a layer or block, by its id, attribute or class. May be repeated.",
        ),
        click.option(
            "--width",
            type=click.IntRange(min=LEAST_WIDTH),
            metavar="PX",
            help="The widest that the picture may be.  [default: 900; 1400 if detailed and left-right]",
        ),
        click.option(
            "--layout",
            type=click.Choice(LAYOUTS),
            default="auto",
            show_default=True,
            help="auto draws towers side by side and nested skips as a U; insets, each kind of block once.",
        ),
        click.option("--legend", is_flag=True, help="Add a key to the marks that the picture uses."),
        click.option("--title", metavar="TEXT", help="Add a heading, with the parameter total."),
        click.option(
            "--theme", type=click.Choice(THEMES), help="[default: light, and auto for an HTML page]"
        ),
        model_options,
        click.option("--exit-zero", is_flag=True, help="Exit with 0 even if the model drawn has errors."),
    ]
    for option in reversed(options):
        command = option(command)
    return command
