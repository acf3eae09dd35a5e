"""Every code has an explanation, whose example gets that diagnostic until it is fixed.

docs/diagnostics.md holds what each example prints, so it is the snapshot too. To make it again:
MODELVIZ_UPDATE=1 pytest tests/reports
"""

import ast
import json
import linecache
import os
import re
from pathlib import Path

import pytest

from modelviz.graphlib.base.codes import CODES
from modelviz.graphlib.catalog.explanations import explanations
from modelviz.render.listings.explanation import explanation_markdown, page
from support import ROOT, cli, need_module

PAGE = ROOT / "docs/diagnostics.md"
STALE = "docs/diagnostics.md is stale; run MODELVIZ_UPDATE=1 pytest tests/reports, and read the diff"
UPDATING = bool(os.environ.get("MODELVIZ_UPDATE"))


def check(explanation, text, *flags):
    if explanation.extra:
        need_module(explanation.extra)
    linecache.clearcache()  # as in a new process: the examples share a file name
    Path(explanation.file).write_text(text, encoding=explanation.encoding)
    return cli(explanation.command, *flags, *(explanation.arguments or [explanation.file]))


def printed(explanation):
    return re.sub(r"To learn more.*\n", "", check(explanation, explanation.example).stdout)


def found(result):
    (model,) = json.loads(result.stdout)["models"]
    return [(each["severity"], each["code"]) for each in model["diagnostics"]]


def test_the_codes_and_the_explanations_are_the_same():
    assert sorted(explanations()) == sorted(CODES)


@pytest.mark.parametrize("code", CODES)
def test_an_example_gets_its_diagnostic_and_no_other(code, write):
    explanation = explanations()[code]
    result = check(explanation, explanation.example, "--format", "json")
    assert found(result) == [(explanation.severity, code)]
    assert result.exit_code == (2 if code == "internal" else explanation.severity == "error")


@pytest.mark.parametrize("code", CODES)
def test_a_fixed_example_passes_a_strict_check(code, write):
    explanation = explanations()[code]
    assert explanation.example.count(explanation.wrong) == 1
    result = check(explanation, explanation.fixed, "--format", "json", "--strict")
    assert (found(result), result.exit_code) == ([], 0)


@pytest.mark.skipif(UPDATING, reason="the page is being made")
@pytest.mark.parametrize("code", CODES)
def test_the_page_shows_what_users_see(code, write):
    explanation = explanations()[code]
    section = PAGE.read_text(encoding="utf-8").partition(f"\n## {code}\n\n")[2].partition("\n## ")[0]
    assert section == explanation_markdown(explanation, printed(explanation)), STALE


def test_the_page_is_whole(write):
    if UPDATING:
        PAGE.write_text(
            page({code: printed(each) for code, each in explanations().items()}), encoding="utf-8"
        )
    shown, made = PAGE.read_text(encoding="utf-8"), page(dict.fromkeys(CODES, ""))
    assert shown.partition("\n## ")[0] == made.partition("\n## ")[0], STALE
    assert re.findall("^## (.*)", shown, re.MULTILINE) == list(CODES), STALE


CODE_POSITIONS = {"error": 0, "warn": 0, "Malformed": 0, "Diagnostic": 1, "report": 1, "BadValue": 2}


def codes_in(source):
    """The texts given where a code goes: by position in the calls above, or under the name `code`."""
    tree = ast.parse(source)
    positions = dict(CODE_POSITIONS)
    values = []
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            names = [argument.arg for argument in node.args.args if argument.arg != "self"]
            if "code" in names:
                positions.setdefault(node.name, names.index("code"))
                values += [v for name, v in zip(names[::-1], node.args.defaults[::-1]) if name == "code"]
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            at = positions.get(getattr(node.func, "attr", getattr(node.func, "id", None)))
            values += node.args[at : at + 1] if at is not None else []
            values += [keyword.value for keyword in node.keywords if keyword.arg == "code"]
        elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "code":
            values.append(node.value)
    while values:
        value = values.pop()
        if isinstance(value, ast.IfExp | ast.BoolOp):
            values += value.values if isinstance(value, ast.BoolOp) else [value.body, value.orelse]
        elif isinstance(value, ast.Constant) and re.fullmatch(
            "[a-z-]+", value.value if type(value.value) is str else ""
        ):
            yield value.value


def test_the_search_for_codes_finds_them():
    source = """
def fail(self, message, code="a"): ...
c.error("b" if x else "c", "message"); Diagnostic("error", bad.code or "d", ""); fail("", "e"); f(code="f")
"""
    assert sorted(codes_in(source)) == list("abcdef")


def test_the_source_uses_exactly_the_codes_of_the_catalogue():
    files = [file for file in (ROOT / "graphlib").rglob("*.py") if file.name != "codes.py"]
    sources = {file.relative_to(ROOT): file.read_text(encoding="utf-8") for file in files}
    strays = {
        (str(file), code) for file, text in sources.items() for code in codes_in(text) if code not in CODES
    }
    assert not strays
    assert [code for code in CODES if not any(f'"{code}"' in text for text in sources.values())] == []


@pytest.mark.parametrize("typed", ["index-dtype", "error[index-dtype]:", "INDEX_DTYPE"])
def test_explain_shows_the_text_the_example_and_the_fix(typed):
    result = cli("explain", typed)
    assert result.stdout.startswith("error[index-dtype]: Indices")
    assert "  -   tokens: f32[batch, 8]\n  +   tokens: u32[batch, 8]\n" in result.stdout


def test_explain_alone_lists_every_code():
    assert re.findall(r"^  (\S+)", cli("explain").stdout, re.MULTILINE) == list(CODES)


def test_explain_suggests_a_code():
    result = cli("explain", "no-gradients")
    assert result.exit_code == 2
    assert "did you mean 'no-gradient'?" in result.stderr
