"""Run gradwhy as on a system that offers less than this one. The kernel really refuses the calls."""

import ctypes
import errno
import os
import struct
import sys

import pytest

from support import forking, internals

_X86 = sys.platform == "linux" and os.uname().machine == "x86_64"
_SECCOMP, _LANDLOCK = 317, 444
REFUSED = {
    "this": (),
    # Of those that Docker's default profile refuses, all that a sandbox could use:
    # unshare, setns, mount, pivot_root, clone3, pidfd_getfd, kcmp, bpf, open_tree, move_mount and fsopen.
    "container": (272, 308, 165, 155, 435, 438, 312, 321, 428, 429, 430),
    "no Landlock": (_LANDLOCK,),
    "only Landlock": (_SECCOMP,),
    "neither": (_SECCOMP, _LANDLOCK),
}

supervised = pytest.mark.skipif(not internals.can_supervise(), reason="this kernel cannot hand system calls over")


def gradwhy_on(system, project, *words, env=None):
    if system != "this" and not _X86:
        pytest.skip("knows the numbers of x86-64")
    return forking.forked(project.folder, _main, REFUSED[system], *words, env=env, preload=project.preload)


def _main(refused, *words):
    if refused:
        checks = [each for number in refused for each in ((0x15, 0, 1, number), (6, 0, 0, 0x50000 | errno.ENOSYS))]
        steps = [(0x20, 0, 0, 0), *checks, (6, 0, 0, 0x7FFF0000)]
        code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in steps))
        library, zero = ctypes.CDLL(None), ctypes.c_long(0)
        assert not library.prctl(38, ctypes.c_long(1), zero, zero, zero)
        assert not library.prctl(22, ctypes.c_long(2), struct.pack("HP", len(steps), ctypes.addressof(code)))
        if os.stat(os.curdir).st_uid == os.geteuid():  # no capability is needed for one's own files
            assert not library.capset(struct.pack("=Ii", 0x20080522, 0), bytes(24))
    return internals.main(*words)
