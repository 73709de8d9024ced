"""The system calls that the supervisor decides on, with their numbers on x86-64 and on 64-bit Arm."""

from __future__ import annotations

import os
import sys
from typing import NamedTuple

MACHINE = os.uname().machine if sys.platform == "linux" else ""
_IS_ARM = MACHINE == "aarch64"
ARCHITECTURE = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}.get(MACHINE)  # as a filter sees it
SECCOMP = 277 if _IS_ARM else 317

# In bytes: what the kernel reads through these arguments, and what it writes through them.
READ = {"times": 32, "seconds": 16}
WRITTEN = {"stat": 128 if _IS_ARM else 144, "statx": 256, "statfs": 120, "text": 4096}

# These would go round the supervisor. They are recent, so their callers fall back on older ones:
# io_uring_setup, openat2, fchmodat2, the four `*xattrat`, and file_setattr.
ABSENT = (425, 437, 452, 463, 464, 465, 466, 469)


class Syscall(NamedTuple):
    action: str  # the method that decides on it
    arguments: tuple[str, ...]


# A `path` is followed if it is a symbolic link, unless the `options` forbid that, and a `name` is not.
# Both start at the folder `at`, and a `target` starts at `target_at`.
_TABLE: dict[str, tuple[int, int | None, str, str]] = {
    "open": (2, None, "open", "path flags mode"),
    "creat": (85, None, "open", "path mode"),
    "openat": (257, 56, "open", "at path flags mode"),
    "stat": (4, None, "inspect", "path stat"),
    "lstat": (6, None, "inspect", "name stat"),
    "newfstatat": (262, 79, "inspect", "at path stat options"),
    "statx": (332, 291, "inspect", "at path options mask statx"),
    "statfs": (137, 43, "inspect", "path statfs"),
    "access": (21, None, "inspect", "path mode"),
    "faccessat": (269, 48, "inspect", "at path mode"),
    "faccessat2": (439, 439, "inspect", "at path mode options"),
    "readlink": (89, None, "inspect", "name text size"),
    "readlinkat": (267, 78, "inspect", "at name text size"),
    "getxattr": (191, 8, "read_attribute", "path"),
    "lgetxattr": (192, 9, "read_attribute", "name"),
    "listxattr": (194, 11, "read_attribute", "path"),
    "llistxattr": (195, 12, "read_attribute", "name"),
    "getdents64": (217, 61, "list_folder", "descriptor buffer size"),
    "execve": (59, 221, "execute", "path"),
    "execveat": (322, 281, "execute", "at path words environment options"),
    "getcwd": (79, 17, "getcwd", "buffer size"),
    "chdir": (80, 49, "chdir", "path"),
    "fchdir": (81, 50, "fchdir", "descriptor"),
    "mkdir": (83, None, "create", "name mode"),
    "mkdirat": (258, 34, "create", "at name mode"),
    "mknod": (133, None, "create", "name mode device"),
    "mknodat": (259, 33, "create", "at name mode device"),
    "symlink": (88, None, "symlink", "contents name"),
    "symlinkat": (266, 36, "symlink", "contents at name"),
    "link": (86, None, "link", "name target"),
    "linkat": (265, 37, "link", "at name target_at target flags"),
    "rename": (82, None, "rename", "name target"),
    "renameat": (264, 38, "rename", "at name target_at target"),
    "renameat2": (316, 276, "rename", "at name target_at target flags"),
    "unlink": (87, None, "unlink", "name"),
    "unlinkat": (263, 35, "unlink", "at name flags"),
    "rmdir": (84, None, "rmdir", "name"),
    "truncate": (76, 45, "truncate", "path size"),
    "chmod": (90, None, "relabel", "path mode"),
    "fchmodat": (268, 53, "relabel", "at path mode"),
    "chown": (92, None, "relabel", "path user group"),
    "lchown": (94, None, "relabel", "name user group"),
    "fchownat": (260, 54, "relabel", "at path user group options"),
    "utime": (132, None, "relabel", "path seconds"),
    "utimes": (235, None, "relabel", "path times"),
    "futimesat": (261, None, "relabel", "at path times"),
    "utimensat": (280, 88, "relabel", "at path times options"),
    "fchmod": (91, 52, "relabel_open_file", "at"),
    "fchown": (93, 55, "relabel_open_file", "at"),
    "fsetxattr": (190, 7, "relabel_open_file", "at"),
    "fremovexattr": (199, 16, "relabel_open_file", "at"),
    "setxattr": (188, 5, "write_attribute", ""),
    "lsetxattr": (189, 6, "write_attribute", ""),
    "removexattr": (197, 14, "write_attribute", ""),
    "lremovexattr": (198, 15, "write_attribute", ""),
    "bind": (49, 200, "bind", "descriptor address size"),
    "listen": (50, 201, "listen", "descriptor"),
    "connect": (42, 203, "connect", "descriptor address size"),
    "sendto": (44, 206, "connect", "descriptor buffer length flags destination size"),
    "sendmsg": (46, 211, "send", "descriptor messages"),
    "sendmmsg": (307, 269, "send", "descriptor messages count"),
    "kill": (62, 129, "signal", "process signal"),
    "tkill": (200, 130, "signal", "process signal"),
    "tgkill": (234, 131, "signal", "process thread signal"),
    "rt_sigqueueinfo": (129, 138, "signal", "process signal"),
    "rt_tgsigqueueinfo": (297, 240, "signal", "process thread signal"),
    "pidfd_send_signal": (424, 424, "signal", "descriptor signal"),
    "prlimit64": (302, 261, "steer", "process resource limit"),
    "setpriority": (141, 140, "steer", "kind process"),
    "ioprio_set": (251, 30, "steer", "kind process"),
    "sched_setaffinity": (203, 122, "steer", "process"),
    "sched_setattr": (314, 274, "steer", "process"),
    "sched_setparam": (142, 118, "steer", "process"),
    "sched_setscheduler": (144, 119, "steer", "process"),
    "ptrace": (101, 117, "steer", "request process"),
    "process_vm_writev": (311, 271, "steer", "process"),
}

BY_NUMBER = {
    number: Syscall(action, tuple(arguments.split()))
    for x86, arm, action, arguments in _TABLE.values()
    if (number := arm if _IS_ARM else x86) is not None
}
