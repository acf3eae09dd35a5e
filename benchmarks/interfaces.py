"""Prints the seconds of each feature through each interface, as JSON. It runs in the folder that inputs.py wrote."""

import json
import statistics
import subprocess
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from editing import seconds_to_diagnostics

import modelviz as mv

FUNCTIONS = {"check": mv.check, "render": partial(mv.draw, format="svg"), "summary": mv.summary}
FLAGS = {"render": ["-o", "out.svg"], "export": ["-o", "out.yaml", "--force"]}


class Subject(NamedTuple):
    label: str
    target: str
    right: str
    wrong: str
    """An edit that plants one fault."""

    @property
    def file(self) -> Path:
        return Path(self.target.partition(":")[0])


SUBJECTS = [
    Subject("a small model file", "cnn.yaml", "1600", "1500"),
    Subject(
        "5,000 varied layers", "varied.yaml", "{op: layer_norm, name: sum0}", "{op: layer_nrm, name: sum0}"
    ),
    Subject("a small PyTorch U-Net", "unet.py:UNet", "Conv2d(width, classes", "Conv2d(width + 1, classes"),
    Subject("EfficientNetV2-L", "large.py:Large", "Linear(1000,", "Linear(999,"),
]


def median_of(work: Callable[[], object]) -> float:
    work()
    return statistics.median(timeit.repeat(work, setup="import gc; gc.enable()", repeat=3, number=1))


def whole(*command: str) -> float:
    """A command that takes over a second is run once."""
    run = partial(subprocess.run, command, check=True, capture_output=True)
    return once if (once := timeit.timeit(run, number=1)) > 1 else median_of(run)


def watched(feature: str, subject: Subject) -> float:
    """From a save until the command is watching again."""
    text = subject.file.read_text()
    command = ["modelviz", feature, subject.target, *FLAGS.get(feature, ()), "--watch"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:

        def wait() -> None:
            assert process.stderr and any(line.startswith("watching") for line in process.stderr)

        def save() -> None:
            subject.file.write_text(f"{text}# {time.time()}\n")
            wait()

        try:
            wait()
            return median_of(save)
        finally:
            process.terminate()
            subject.file.write_text(text)


def in_the_editor(subject: Subject) -> float:
    text = subject.file.read_text()
    try:
        return seconds_to_diagnostics(subject.file, subject.right, subject.wrong)
    finally:
        subject.file.write_text(text)


def in_docs(subject: Subject | None) -> dict[str, float]:
    """A whole build of a site of one page."""
    target = subject and f"../{subject.target}"
    Path("docs").mkdir(exist_ok=True)
    Path("mkdocs.yml").write_text("site_name: a\nplugins: [modelviz]\n")
    Path("docs/conf.py").write_text("extensions = ['modelviz.sphinx']\n")
    Path("docs/index.md").write_text(f"<!-- modelviz {target} -->\n<!-- /modelviz -->\n" if target else "A\n")
    Path("docs/index.rst").write_text("A\n=\n\n" + (f".. modelviz:: {target}\n" if target else ""))
    return {
        "MkDocs": whole("mkdocs", "build", "--strict"),
        "Sphinx": whole("sphinx-build", "-E", "-W", "docs", "built"),
    }


def cells() -> Iterator[tuple[str, dict[str, float]]]:
    yield "a site with no picture", in_docs(None)
    for subject in SUBJECTS:
        for feature in "check", "render", "summary", "diff", "export":
            targets = [subject.target] * (1 + (feature == "diff"))
            row = {"Command": whole("modelviz", feature, *targets, *FLAGS.get(feature, ()))}
            if feature in FUNCTIONS:
                row["`mv.*`"] = median_of(partial(FUNCTIONS[feature], subject.target))
            if feature in ("check", "render"):
                row["`--watch`"] = watched(feature, subject)
            if feature == "check":
                row["Editor"] = in_the_editor(subject)
            if feature == "render":
                row |= in_docs(subject)
            yield f"{feature} {subject.label}", row


if __name__ == "__main__":
    print(json.dumps(dict(cells())))
