"""What the launchers of jobs tell their processes. It is kept apart from `ranks`, which one process never needs."""

from __future__ import annotations

import os

# The variables with a process's rank, the number of ranks, and the number on its machine.
LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ""),
)


def has_rank() -> bool:
    return any(rank in os.environ for rank, _, _ in LAUNCHERS)


def temporary_folder() -> str:
    """The system's temporary folder. `tempfile.gettempdir` would fix its answer before the program can set `TMPDIR`."""
    candidates = (*(os.environ.get(name, "") for name in ("TMPDIR", "TEMP", "TMP")), "/tmp")
    return os.path.abspath(next((folder for folder in candidates if os.path.isdir(folder)), os.curdir))
