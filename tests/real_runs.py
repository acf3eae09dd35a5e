"""Holds a report under named sizes against what PyTorch really did at some numbers."""

import re
from typing import NamedTuple


class Verdict(NamedTuple):
    faults: list
    exact: int
    """How many sizes of the outputs were known, and right in every run."""
    sizes: int


def size_at(size, binding):
    return None if size is None else eval(str(size), {"min": min, "max": max}, dict(binding))


def is_allowed(condition, binding):
    """Whether the message of a `size-condition` lets these sizes through. None if it doesn't say."""
    if "only a few" in condition or "unless" in condition:
        return None
    less, more = (re.search(rf"(\d+) {word}\b(?! than)", condition) for word in ("less", "more"))
    leeway = range(-int(less[1]) if less else 0, int(more[1]) + 1 if more else 1)
    clauses = re.findall(
        r"(\w+(?:(?:, | and )\w+)*) (?:must be |)(?:(\d+) more than )?(?:a multiple|multiples) of (\d+)",
        condition,
    )
    assert clauses, condition
    return all(
        (binding[name] - int(remainder or 0)) % int(modulus) in {n % int(modulus) for n in leeway}
        for names, remainder, modulus in clauses
        for name in re.findall(r"\w+", names)
        if name in binding
    )


def compare(report, runs):
    """`runs` holds, for each run that PyTorch got through, the numbers for the names and the outputs' shapes."""
    faults = [f"false error: {d.message}" for d in report.diagnostics if d.severity == "error" and runs]
    faults += [f"our bug: {d.message}" for d in report.diagnostics if d.code == "internal"]
    for condition in (d.message for d in report.diagnostics if d.code == "size-condition"):
        broken = [binding for binding, _ in runs if is_allowed(condition, binding) is False]
        faults += [f"false condition: {condition}, but it runs at {binding}" for binding in broken[:1]]
    if faults or not runs:
        return Verdict(faults, 0, sum(map(len, runs[0][1])) if runs else 0)
    said = [output.shape for output in report.outputs.values()]
    exact = 0
    for binding, shapes in runs:
        exact = 0
        for ours, real in zip(said, shapes):
            if ours is None:
                continue
            numbers = [size_at(size, binding) for size in ours]
            if len(ours) != len(real) or any(n not in (None, size) for n, size in zip(numbers, real)):
                faults.append(f"wrong size: {list(ours)} is {list(real)} at {binding}")
            exact += sum(n is not None for n in numbers)
    return Verdict(faults, 0 if faults else exact, sum(map(len, runs[0][1])))
