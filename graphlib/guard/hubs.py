"""The model hubs, whose own code may connect, and download into their caches."""

from __future__ import annotations

import os
import sys
from types import FrameType

from modelviz.graphlib.base.code_owners import is_users

_CLIENTS = ("huggingface_hub.", "datasets.", "torch.hub.", "transformers.dynamic_module_utils.")


def is_a_hub_calling() -> bool:
    """Whether a hub's client is running, and has not handed over to the user's code."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_users(frame.f_code.co_filename):
        if f"{frame.f_globals.get('__name__')}.".startswith(_CLIENTS):
            return True
        frame = frame.f_back
    return False


def download_caches() -> list[str]:
    """Where Hugging Face and PyTorch keep what they download."""
    setting = os.environ.get
    cache = setting("XDG_CACHE_HOME") or "~/.cache"
    hugging_face = setting("HF_HOME") or os.path.join(cache, "huggingface")
    folders = [
        setting(f"HF_{kind.upper()}_CACHE") or os.path.join(hugging_face, kind)
        for kind in ("hub", "datasets", "modules")
    ]
    folders.append(os.path.join(setting("TORCH_HOME") or os.path.join(cache, "torch"), "hub"))
    return [os.path.realpath(os.path.expanduser(folder)) for folder in folders]
