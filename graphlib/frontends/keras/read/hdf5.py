"""A program that prints the config in an HDF5 file. Its exit status says why there is none.

On some damaged files the HDF5 library crashes, loops or takes gigabytes, so it gets a process of its own.
"""

import sys
import time
from contextlib import suppress

NO_H5PY, ONLY_WEIGHTS, NO_MODEL = 10, 11, 12

_SECONDS, _BYTES = 3, 2**30


def _limit_resources() -> None:
    with suppress(ImportError, OSError, ValueError):  # not every system has these limits
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + _SECONDS,) * 2)
        resource.setrlimit(resource.RLIMIT_DATA, (_BYTES, _BYTES))


def _main(path: str) -> int:
    try:
        import h5py
    except ImportError:
        return NO_H5PY
    _limit_resources()
    with h5py.File(path, "r", locking=False) as file:
        text = file.attrs.get("model_config")
        if isinstance(text, str | bytes):
            sys.stdout.buffer.write(text.encode(errors="replace") if isinstance(text, str) else text)
            return 0
        has_weights = "layer_names" in file.attrs or {"layers", "vars", "model_weights"} & set(file)
    return ONLY_WEIGHTS if has_weights else NO_MODEL


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1]))
