"""Prints the CPU time of a warm check with and without witnesses: python benchmarks/witness_cost.py"""

import resource
import statistics
import time
from pathlib import Path

import modelviz as mv

TARGET = f"{Path(__file__).parent}/peers/gpt.py:GPT"
MODELS = {"depth": 18}, {"depth": 32, "width": 1536}
INPUTS = "i64[batch, seq]", "i64[8, 1024]"


def seconds(vars: dict[str, int], tokens: str, witness: bool) -> float:
    start = time.process_time()
    report = mv.check(TARGET, {"tokens": tokens}, vars=vars, witness=witness)
    assert report.ok and not report.diagnostics, report
    return time.process_time() - start


if __name__ == "__main__":
    for vars in MODELS:
        weights = mv.check(TARGET, {"tokens": INPUTS[0]}, vars=vars).parameters
        for tokens in INPUTS:
            off, on = (
                statistics.median(seconds(vars, tokens, each) for _ in range(5)) for each in (False, True)
            )
            print(f"{weights:,} weights, {tokens}: {off:.2f} s without, {on:.2f} s with, {on / off - 1:+.0%}")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")
