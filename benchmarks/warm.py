"""Prints the seconds of a warm call, as the median of three: warm.py check|draw MODEL [KEYWORDS AS JSON]"""

import json
import statistics
import sys
import timeit
from functools import partial

import modelviz as mv

if __name__ == "__main__":
    name, model, keywords, *_ = *sys.argv[1:], "{}"
    call = partial(getattr(mv, name), model, **json.loads(keywords))
    assert getattr(call(), "ok", True)
    print(statistics.median(timeit.repeat(call, setup="import gc; gc.enable()", repeat=3, number=1)))
