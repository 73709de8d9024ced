"""Keep a trial from changing any file: it works in a copy-on-write view, whose changes live in a scratch folder.

`scratch_folder` makes that folder, `contain` puts this process into the view, `refused` lists what it was not allowed,
`connections` lists the other machines that it turned to, and `limits` says what can still get out. The rest of gradwhy
uses only these.
"""

from gradwhy.sandbox.network import connections
from gradwhy.sandbox.refusals import refused
from gradwhy.sandbox.scratch import scratch_folder
from gradwhy.sandbox.start import contain, limits

__all__ = ["connections", "contain", "limits", "refused", "scratch_folder"]
