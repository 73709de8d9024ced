"""Keep a trial from reaching anything outside itself: files, servers and other processes.

It works in a copy-on-write view, whose changes live in a `scratch_folder`. `contain` puts its Python code into that
view. On Linux a `Supervisor` in the parent process does the same for native code and commands. `refused` lists what
was not allowed. The rest of gradwhy uses only the names here.
"""

from gradwhy.sandbox.blame import is_the_trials_doing, overwritten
from gradwhy.sandbox.kernel import adopt_orphans
from gradwhy.sandbox.processes import children_of
from gradwhy.sandbox.refusals import refused
from gradwhy.sandbox.scratch import clear, is_full, scratch_folder
from gradwhy.sandbox.start import contain
from gradwhy.sandbox.supervisor import Supervisor

__all__ = [
    "Supervisor",
    "adopt_orphans",
    "children_of",
    "clear",
    "contain",
    "is_full",
    "is_the_trials_doing",
    "overwritten",
    "refused",
    "scratch_folder",
]
