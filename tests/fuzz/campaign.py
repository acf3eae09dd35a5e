"""Long fuzzing runs, for every importer. A trial is a function of a seed, which raises if it fails.

Trials run in a child process, so that a hang, a crash in a C library or a lack of memory ends only one.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
import traceback
from pathlib import Path

from modelviz.render.reports.json import json_report
from modelviz.render.text.diagnostics import plain_text
from modelviz.render.text.outcome import Outcome

PATIENCE = 20
"""Seconds after which a trial counts as a hang."""

GROWTH = 2**30
"""Bytes of new memory that count as a blow-up."""


def survived(report):
    """`report`, once it is plain that it has no `internal` note and can be shown."""
    for note in report.diagnostics:
        assert note.code != "internal", f"{report.nodes[note.node].node.op.kind}: {note.message}"
    for entry in report.nodes.values():
        entry.node.op.describe()
    assert json_report(Outcome([report])) and plain_text(report)
    return report


def peak_memory():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def work(trial, folder, seed, end, found):
    size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + 4 * GROWTH,) * 2)
    start, seen = peak_memory(), set()
    while time.monotonic() < end:
        seed.value += 1
        try:
            trial(seed.value, folder)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            what = str(error)[:110] if isinstance(error, AssertionError) else type(error).__name__
            if (kind := f"{place.filename}:{place.lineno} {what}") not in seen:
                seen.add(kind)
                found.put((kind, f"seed {seed.value}: {error!r:.300}"))
        if peak_memory() > start + GROWTH:
            found.put((f"memory at {seed.value}", f"seed {seed.value}: {peak_memory():,} bytes"))
            return


def run(trial, seconds, folder):
    """The number of trials, and the number of kinds of failure, each of which is printed."""
    processes = multiprocessing.get_context("fork")
    seed, found, kinds = processes.RawValue("q", 0), processes.SimpleQueue(), set()
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        child = processes.Process(target=work, args=(trial, folder, seed, end, found))
        child.start()
        last, since = seed.value, time.monotonic()
        while child.exitcode is None:
            child.join(0.5)
            if seed.value != last:
                last, since = seed.value, time.monotonic()
            elif time.monotonic() > since + PATIENCE:
                child.kill()
                child.join()
            if child.exitcode:
                what = "hang" if time.monotonic() > since + PATIENCE else f"exit {child.exitcode}"
                found.put((f"{what} at {seed.value}", f"seed {seed.value}"))
            while not found.empty():
                kind, example = found.get()
                if kind not in kinds:
                    kinds.add(kind)
                    print(kind, example, sep="\n    ", flush=True)
    return seed.value, len(kinds)


def main(trial):
    """The arguments are SECONDS, or `--seed N` to repeat one trial and keep its file."""
    if sys.argv[1] == "--seed":
        print("the file, if it has one, is in", folder := tempfile.mkdtemp(), flush=True)
        trial(int(sys.argv[2]), Path(folder))
        return
    with tempfile.TemporaryDirectory() as folder:
        count, kinds = run(trial, float(sys.argv[1]), Path(folder))
    spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    print(f"{count:,} inputs in {spent:.0f} s of processor time, {kinds} kinds of failure")
    sys.exit(bool(kinds))
