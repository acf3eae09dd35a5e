"""The codes of diagnostics. A code is public, and never reused for another fault.

What each means is in explanations.toml, which a check doesn't load.
"""

MODEL_ERRORS = (
    *("dtype", "dtype-mismatch", "index-dtype", "index-range", "rank", "axis", "axis-name", "size-mismatch"),
    *("broadcast", "reshape", "squeeze", "slice", "window", "padding", "empty-output", "not-divisible"),
    *("option-length", "expect", "shared-shape", "trace", "weights-mismatch"),
)
"""The model was understood, and can't run."""

FILE_ERRORS = (
    *("syntax", "encoding", "version", "bad-structure", "bad-template", "bad-option", "missing-option"),
    *("unknown-op", "unknown-option", "unknown-key", "unknown-name", "unknown-reference", "input-count"),
    *("duplicate-key", "duplicate-name", "cycle", "limit", "python", "bad-file"),
)
"""The model is malformed. Part of it goes unchecked, so these can't be ignored."""

WARNINGS = (
    *("no-gradient", "silent-broadcast", "size-condition", "squeeze-all", "other-meaning"),
    *("declared-shape", "not-contiguous", "swapped-state", "unknown-architecture"),
    *("mixes-samples", "scrambled-axes", "batch-changed", "loss-input", "leaks-future", "unused"),
    *("unregistered", "repeated-module", "in-place", "eval-dropout", "wrong-device"),
    *("implicit-inputs", "channel-order", "not-optimized", "stale-gradient"),
    *("leaks-padding", "attention-axis", "not-finite", "no-activation", "large-epsilon", "uninitialized"),
    *("wrong-mode", "lost-gradient", "optimizer-reset", "schedule", "clipping", "not-frozen", "not-copied"),
    *("data-order", "validation-data", "loss-target", "loss-term", "kept-graph", "key-reuse"),
)

OUR_BUGS = ("internal",)
"""modelviz itself failed. The check is then no pass, whatever is ignored."""

NOTES = ("check-skipped", "data-dependent", "free-weights", "guessed-input", "stopped", "weights-dtype")

CODES = (*MODEL_ERRORS, *FILE_ERRORS, *OUR_BUGS, *WARNINGS, *NOTES)
