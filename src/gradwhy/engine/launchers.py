"""What the launchers of jobs tell their processes. It is kept apart from `ranks`, which one process never needs."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

# The variables with a process's rank, the number of ranks, and the number on its machine.
_TORCH = ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
_OPEN_MPI = ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE")
_MPICH = ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS")
_SLURM = ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "")
_LAUNCHERS = (_TORCH, _OPEN_MPI, _MPICH, _SLURM)  # one may be started by a later one, whose variables it inherits

_SHARED = (
    "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "SLURM_JOB_ID",
    "SLURM_RESTART_COUNT",
)  # fmt: skip
# With these, a launcher names each job that it starts.
_NAMES = {
    _OPEN_MPI: ("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
    _MPICH: ("SLURM_STEP_ID",),
    _SLURM: ("SLURM_STEP_ID",),
}


class Seat(NamedTuple):
    """A process's place in a job."""

    rank: int
    size: int = 0  # or 0 for the workers of a process, whose number is not known
    is_one_machine: bool = False  # as far as is known
    ends_together: bool = False  # the launcher kills all ranks when one fails
    name: str = ""  # that the launcher gave to this job alone
    shared: tuple[str, ...] = ()  # by all its ranks, and perhaps by an earlier job's
    has_port: bool = False  # which no other job can have at the same time
    home: str = ""  # the launcher's own folder for this job


def has_rank() -> bool:
    return any(rank in os.environ for rank, _, _ in _LAUNCHERS)


def seat_from(environment: Mapping[str, str]) -> Seat | None:
    """The seat that a launcher's variables give. Parents say nothing, as wrappers may stand between."""
    for launcher in _LAUNCHERS:
        rank, size, local = (
            int(text) if (text := environment.get(name, "")).isdecimal() else None for name in launcher
        )
        if rank is None or not size or size < 2:
            continue
        is_one_machine = local == size or (launcher is _SLURM and environment.get("SLURM_STEP_NUM_NODES") == "1")
        name = " ".join(filter(None, map(environment.get, _NAMES.get(launcher, ()))))
        is_elastic = launcher is _TORCH and "TORCHELASTIC_RUN_ID" in environment
        # torchrun makes a folder for each attempt on each machine, and in it one for each rank's error file.
        errors = environment.get("TORCHELASTIC_ERROR_FILE", "") if is_elastic and is_one_machine else ""
        home = os.path.dirname(os.path.dirname(errors))
        shared = [environment.get(variable, "") for variable in _SHARED]
        if environment.get("MASTER_ADDR", "").startswith(("127.", "localhost", "::1")):  # each machine has its own
            import platform

            shared.append(platform.node())
        ends_together = is_elastic or launcher is _OPEN_MPI
        has_port = "MASTER_PORT" in environment
        return Seat(rank, size, is_one_machine, ends_together, name or home, tuple(shared), has_port, home)
    return None


def lightning_seat(environment: Mapping[str, str], local_size: int, local_rank: int) -> Seat:
    """The seat of a rank that Lightning starts. It gives each the number of its machine, and no rank."""
    rank = int(environment.get("NODE_RANK", 0)) * local_size + local_rank
    own = dict(zip(_TORCH, (str(rank), environment.get("WORLD_SIZE", str(local_size)), str(local_size)), strict=True))
    seat = (seat_from({**environment, **own}) or Seat(rank))._replace(ends_together=True)
    return seat._replace(name=os.urandom(8).hex()) if seat.is_one_machine else seat


def temporary_folder() -> str:
    """The system's temporary folder. `tempfile.gettempdir` would fix its answer before the program can set `TMPDIR`."""
    candidates = (*(os.environ.get(name, "") for name in ("TMPDIR", "TEMP", "TMP")), "/tmp")
    return os.path.abspath(next((folder for folder in candidates if os.path.isdir(folder)), os.curdir))
