"""Prints the seconds of a warm `mv.check` of the argument, as the median of five."""

import statistics
import sys
import timeit

import modelviz as mv

if __name__ == "__main__":
    assert mv.check(sys.argv[1]).ok
    runs = timeit.repeat(lambda: mv.check(sys.argv[1]), setup="import gc; gc.enable()", repeat=5, number=1)
    print(statistics.median(runs))
