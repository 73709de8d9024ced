"""Refuse a torch that we cannot watch. Importing it first would freeze `CUDA_VISIBLE_DEVICES` and the like."""

from __future__ import annotations

import importlib.util
import os
import re
import sys

from gradwhy.model.errors import UsageError

OLDEST_TORCH = (2, 4)


def check_torch() -> None:
    """Refuse a torch that is missing or too old, without importing it."""
    spec = importlib.util.find_spec("torch")
    if spec is None:
        raise UsageError(
            f"torch is not installed for {sys.executable}; install gradwhy beside the torch that you train with"
        )
    try:
        with open(os.path.join(os.path.dirname(spec.origin or ""), "version.py"), encoding="utf-8") as stream:
            found = re.search(r"""__version__\b.*?["']((\d+)\.(\d+)[^"']*)""", stream.read())
    except OSError:
        return
    if found and (int(found[2]), int(found[3])) < OLDEST_TORCH:
        raise UsageError(f"torch {found[1]} is too old; gradwhy needs torch 2.4 or newer")
