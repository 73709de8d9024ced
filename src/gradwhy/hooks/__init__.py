"""How we attach to torch and read from it, unseen by the program. All use of its private API is here."""

import torch  # noqa: F401
