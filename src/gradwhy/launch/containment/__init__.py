"""Keep a trial from changing any file: it works in a copy-on-write view, whose changes live in a scratch folder."""

from gradwhy.launch.containment.ledger import refusals
from gradwhy.launch.containment.start import contain, limits

__all__ = ["contain", "limits", "refusals"]
