"""Random input for the parsers that we wrote. Any exception but a clear refusal is a failure.

test_fuzz.py runs a short, seeded round. For a long one: python tests/fuzz/fuzzing.py TARGET SECONDS
"""

import contextlib
import copy
import json
import random
import sys
import time
import traceback

import yaml

from modelviz.graphlib.base.errors import BadValue
from modelviz.graphlib.catalog.ops import entry
from modelviz.graphlib.ir.op import fields_of
from modelviz.graphlib.ir.registry import OPS
from modelviz.graphlib.shapes.parse_size import evaluate
from modelviz.graphlib.shapes.parse_template import read_pattern, read_template
from modelviz.render.picture.draw import draw
from modelviz.render.picture.view import Options
from modelviz.render.reports.json import json_report
from modelviz.render.summary import table as summary
from modelviz.render.text.diagnostics import plain_text
from modelviz.render.text.outcome import Outcome
from support import SAMPLES, report_of_text

NUMBERS = "0 1 2 7 -1 1e3 1e999 .5 1_0 010 0x1f 9223372036854775807"
NAMES = "n m batch min max None ? _ ... 模 ² ٣ é if f32"
SIGNS = "+ - * // / % ** ( ) ( ) [ ] , = . ' \\ #"
TOKENS = [*f"{NUMBERS} {NAMES} {SIGNS}".split(), " ", "\n", "\0", "\ud800"]
VALUES = [
    *(0, 1, 2, 3, -1, -2, 7, 100, 2**62, 0.5, 1e300, True, False, None),
    *("", "?", "n", "2*n", "n//2", "n - 5", "x0", "y.1", "y/0", "same", "first", "f16", "bool", "string"),
    *("relu", "inf", "f32[n, 8]", "?[...]", "(3, 3)", "a b -> b a", "ij->i"),
    *([], [0], [1, 1], [-1, 2], [0, 1, 2], ["n", -1], [[1, 2]], [[1, 2], [0, 0]], [None], [[]], ["rows"]),
    *({}, {"a": 1}, {"op": "relu"}, [{"op": "relu"}], ["x0", "x0"]),
]
KEYS = "name op inputs expect repeat shares trainable allow param_dtype vars layers outputs blocks opaque framework"
TEXTS = [
    path.read_bytes()
    for path in sorted((*SAMPLES.glob("*.yaml"), *SAMPLES.glob("*.json")))
    if path.stat().st_size < 1800
]
EXAMPLES = [entry(cls) for _, cls in sorted(OPS.items())]


def soup(dice, tokens=TOKENS, most=9):
    return "".join(dice.choices(tokens, k=dice.randint(0, most)))


def run(text):
    """Everything that a file goes through."""
    report = report_of_text(text)
    assert not [found for found in report.diagnostics if found.code == "internal"], report.diagnostics
    json.loads(json_report(Outcome([report])))
    plain_text(report)
    if report.nodes:
        summary.markdown(report)
    if report.model.parsed:
        draw(report, Options("mermaid"))


def expressions(dice):
    text = soup(dice)
    yield text
    with contextlib.suppress(BadValue):
        evaluate(text)


def templates(dice):
    sizes = ", ".join(soup(dice, most=3) for _ in range(dice.randint(0, 3)))
    text = f"{dice.choice(['f32', '', '?', soup(dice, most=2)])}[{sizes}]"
    value = dice.choice(
        [text, text, {"shape": dice.choice(VALUES), "dtype": dice.choice(VALUES)}, dice.choice(VALUES)]
    )
    yield value
    with contextlib.suppress(BadValue):
        read_pattern(value)
        template = read_template(value)
        assert str(read_template(str(template))) == str(template)


def template(dice):
    dims = dice.choices(["0", "1", "1", "2", "3", "8", "8", "n", "m", "?", "2*n"], k=dice.randint(0, 5))
    names = dice.sample(["rows=", "cols=", *[""] * 20], len(dims))
    dims = ["..."] * (dice.random() < 0.15) + [name + dim for name, dim in zip(names, dims)]
    return (
        f"{dice.choice(['f32', 'f32', 'i32', 'bool', 'c64', 'bf16', 'string', 'f8', '?'])}[{', '.join(dims)}]"
    )


def patterns(dice):
    words = ["a ", "b ", "c ", "a ", "b ", "(", ")", "... ", "1 ", "2 ", "()"]
    layer = dice.choice(
        [
            {"op": "rearrange", "pattern": f"{soup(dice, words, 5)}->{soup(dice, words, 5)}"},
            {"op": "rearrange", "pattern": "a (b c) ... -> (c ...) b a", "sizes": {"b": dice.choice(VALUES)}},
            {"op": "einsum", "equation": soup(dice, ["i", "j", "k", "i", ",", "->", "...", ".", " "])},
            {"op": "custom", "takes": [template(dice)], "gives": template(dice), "expect": template(dice)},
        ]
    )
    text = json.dumps(
        {"inputs": {f"x{i}": template(dice) for i in range(dice.randint(1, 2))}, "layers": [layer]}
    )
    yield text
    run(text)


def layers(dice):
    """Each op's example, with other inputs and options."""
    example = dice.choice(EXAMPLES)
    layer = {"name": "y", **yaml.safe_load(example.layer)}
    for _ in range(dice.randint(0, 2)):
        layer[dice.choice([*fields_of(OPS[example.kind]), "repeat"])] = dice.choice(VALUES)
    takes = [*example.takes, *[template(dice)] * (dice.random() < 0.2)]
    inputs = {f"x{i}": template(dice) if dice.random() < 0.6 else given for i, given in enumerate(takes)}
    text = json.dumps(
        {"framework": dice.choice(["nx", "torch", "keras"]), "inputs": inputs, "layers": [layer]}
    )
    yield text
    run(text)


def structures(dice):
    """A sample with some of its values replaced, removed or copied."""
    document = yaml.safe_load(dice.choice(TEXTS))
    for _ in range(dice.randint(1, 3)):
        holders, pending = [], [document]
        while pending:
            holders.append(holder := pending.pop())
            values = holder.values() if isinstance(holder, dict) else holder
            pending += [value for value in values if value and isinstance(value, dict | list)]
        holder = dice.choice(holders)
        keys = [*holder, dice.choice(KEYS.split())] if isinstance(holder, dict) else range(len(holder))
        names = [*document["blocks"]] if isinstance(document.get("blocks"), dict) else []
        holder[dice.choice(keys)] = copy.deepcopy(
            dice.choice([*VALUES, *names, *dice.sample(holders, 1) * 9])
        )
    text = json.dumps(document)
    yield text
    run(text)


def files(dice):
    """A sample with some of its bytes changed."""
    data = dice.choice(TEXTS)
    pieces = [
        *(bytes([byte]) for byte in b"[]{}:,&*!|>?-#'\"\t\n\r \0\xff"),
        b"<<: ",
        b"&a ",
        b"*a",
        b"---\n",
        b"",
    ]
    for _ in range(dice.randint(1, 3)):
        at = dice.randrange(len(data) + 1)
        data = data[:at] + dice.choice(pieces) + data[at + dice.choice([0, 0, 1, 5, 40]) :]
    yield data
    run(data)


TARGETS = {
    target.__name__: target for target in (expressions, templates, patterns, layers, structures, files)
}


def failures(target, seeds):
    """For each place that raised, the first input that made it."""
    found = {}
    for seed in seeds:
        trial = TARGETS[target](random.Random(seed))
        given = next(trial)
        try:
            next(trial, None)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kind = str(error)[:110] if isinstance(error, AssertionError) else type(error).__name__
            found.setdefault(
                (place.filename, place.lineno, kind), f"seed {seed}: {error!r:.300} on {given!r:.400}"
            )
    return found


if __name__ == "__main__":
    end, count = time.process_time() + float(sys.argv[2]), 0

    def seeds():
        global count
        while time.process_time() < end:
            count += 1
            yield count

    found = failures(sys.argv[1], seeds())
    for (file, line, _), example in found.items():
        print(f"{file}:{line} {example}")
    print(f"{sys.argv[1]}: {count:,} inputs, {len(found)} kinds of failure")
    sys.exit(bool(found))
