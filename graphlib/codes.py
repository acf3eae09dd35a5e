"""The codes of diagnostics. A code is public, and never reused for another fault."""

WARNINGS = ("no-gradient", "silent-broadcast", "size-condition", "squeeze-all")
