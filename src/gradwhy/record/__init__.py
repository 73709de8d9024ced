"""Observing a live program. The only importer of torch."""

import torch  # noqa: F401
