"""Start programs in a trial. Without a supervisor only Python can see the view, so most others are refused."""

from __future__ import annotations

import functools
import os
import re
import shlex
import sys
import threading
from collections.abc import Sequence
from typing import Any

from gradwhy.model.imports import after_import
from gradwhy.sandbox import children, refusals, signals
from gradwhy.sandbox.file_functions import FileFunctions

_READERS = frozenset(
    "uname hostname whoami id nproc lscpu free df ps pwd echo true false sleep which getconf sw_vers ver clear cls "
    "file ldd objdump grep wc head tail cut nvidia-smi rocm-smi rocminfo torch_shm_manager".split()
)
_GIT_READERS = frozenset("rev-parse rev-list describe log show status diff ls-files show-ref version".split())
_QUERIES = {
    "ldconfig": {"-p"},
    "sysctl": {"-n"},
    "stty": {"size"},
}
_GIT_QUERIES = {"branch": {"--show-current"}, "config": {"--get"}, "remote": {"-v", "get-url"}}
_VERSION_OPTIONS = {"--version", "-v", "-V", "-version", "-dumpversion", "-dumpfullversion", "-dumpmachine", "--help"}
_COMPILER = r"(.*-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+|cl|icx|icpx|nvcc|hipcc|ptxas|ld|ninja|openssl)(-[\d.]+)?"
_HARMLESS_REDIRECTION = r"\s(?:[12&]?>\s*(?:/dev/null|nul|NUL)|2>&1)(?=\s|$)"
_REFUSED_STATUS = 126


class _Vetted(threading.local):
    now = False


class Policy:
    def __init__(self, calls: FileFunctions, is_supervised: bool, has_landlock: bool) -> None:
        self._calls, self._is_supervised, self._has_landlock = calls, is_supervised, has_landlock
        self._vetted = _Vetted()

    def install(self) -> None:
        after_import("subprocess", self._patch_subprocess)
        vars(os)["system"] = self._system

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Check a program that is started without `subprocess`."""
        if self._vetted.now:
            return
        if event in ("os.system", "os.startfile"):
            raise refusals.refuse(f"running `{os.fsdecode(arguments[0])}`")
        program, words, *_, environment = arguments[1:] if event == "os.spawn" else arguments
        words = [os.fsdecode(word) for word in ([words] if isinstance(words, str) else words)]
        command = [os.fsdecode(program or words[0]), *words[1:]]
        if not (children.inherits_view(command, environment) or self._is_harmless(command)):
            raise refusals.refuse(f"running `{shlex.join(words)}`")

    def _system(self, command: Any) -> int:
        import subprocess

        try:
            status = subprocess.call(os.fsdecode(command), shell=True)
        except OSError:
            status = _REFUSED_STATUS
        return status if os.name == "nt" else -status if status < 0 else status << 8

    def _patch_subprocess(self) -> None:
        popen: Any = sys.modules["subprocess"].Popen
        original = popen._execute_child
        names = original.__code__.co_varnames[1 : original.__code__.co_argcount]

        @functools.wraps(original)
        def execute(process: Any, *arguments: Any) -> None:
            request = dict(zip(names, arguments, strict=True))
            self._adapt(request)
            self._vetted.now = True
            try:
                original(process, *request.values())
                signals.started.add(process.pid)
            finally:
                self._vetted.now = False

        popen._execute_child = execute

    def _adapt(self, request: dict[str, Any]) -> None:
        """Adapt the arguments of `Popen._execute_child` to the view, or refuse them."""
        given = request["args"]
        is_line = isinstance(given, str | bytes | os.PathLike)
        words = [os.fsdecode(word) for word in ([given] if is_line else given)]
        if not self._is_supervised:
            self._vet(request, words, is_line)
        elif not request["shell"] and os.sep in (program := os.fsdecode(request["executable"] or words[0])):
            entry = self._calls.find(os.path.join(os.fsdecode(request["cwd"] or "."), program))
            if entry.status and not entry.is_untouched:  # the kernel must find a program by itself
                request["executable"] = entry.location
        request["env"] = children.environment(self._calls.view, request["env"])
        if request["cwd"] is not None:
            request["cwd"] = self._calls.working_folder(request["cwd"])

    def _vet(self, request: dict[str, Any], words: list[str], is_line: bool) -> None:
        if request["shell"] or (is_line and os.name == "nt"):
            pipeline = _parse(" ".join(words) if os.name == "nt" else words[0])
        else:
            pipeline = [[os.fsdecode(request["executable"] or words[0]), *words[1:]]]
            if not _exists(pipeline[0][0], request["cwd"], request["env"]):
                raise FileNotFoundError(2, os.strerror(2), pipeline[0][0])
        if folders := _folders_made_by(pipeline, request["shell"]):
            for folder in folders:
                os.makedirs(os.path.join(os.fsdecode(request["cwd"] or "."), folder), exist_ok=True)
            request.update(args=["true"], executable=None)
            return
        if not pipeline or not all(children.is_python(each) or self._is_harmless(each) for each in pipeline):
            raise refusals.refuse(f"running `{words[0] if is_line else shlex.join(words)}`")
        for command in filter(children.is_python, pipeline):
            adapted = children.reading_view(self._calls, command, os.fsdecode(request["cwd"] or "."))
            if adapted is command:
                continue
            if not request["shell"]:
                request["args"] = adapted
            elif len(pipeline) == 1:
                request.update(args=adapted, shell=False, executable=None)
            else:
                raise refusals.refuse(f"running the changed script of `{words[0]}` in a pipeline")

    def _is_harmless(self, command: Sequence[str]) -> bool:
        name, options = os.path.basename(command[0]).lower().removesuffix(".exe"), list(command[1:])
        if name == "git":
            return _only_reads_repository(options)
        if re.fullmatch(_COMPILER, name):  # `torch.compile` builds in the scratch folder
            return self._has_landlock or (bool(options) and set(options) <= _VERSION_OPTIONS)
        if name == "nvidia-smi":
            return all(
                not each.startswith("-") or re.match(r"-(q|L|i|m|x|-query|-format|-list|-id)", each) for each in options
            )
        return name in _READERS or options == ["--version"] or bool(set(options[:1]) & _QUERIES.get(name, set()))


def _folders_made_by(pipeline: list[list[str]], in_a_shell: bool) -> list[str]:
    """The folders of a lone `mkdir -p`, with which many scripts begin. None if a shell would expand them."""
    if len(pipeline) != 1 or pipeline[0][:2] != ["mkdir", "-p"] or os.name == "nt":
        return []
    folders = pipeline[0][2:]
    return [] if any(re.search(r"^-|[$~*?{[]" if in_a_shell else "^-", folder) for folder in folders) else folders


def _only_reads_repository(options: list[str]) -> bool:
    while options[:1] == ["-C"] or options[:1] == ["--no-pager"]:
        options = options[2 if options[0] == "-C" else 1 :]
    if not options or any(option.startswith("--output") for option in options):
        return False
    verb = options[0]
    return verb in _GIT_READERS or verb == "--version" or bool(set(options[1:2]) & _GIT_QUERIES.get(verb, set()))


def _parse(line: str) -> list[list[str]]:
    """The commands of a shell line, or none if it redirects, substitutes or is otherwise beyond reading here."""
    line = re.sub(_HARMLESS_REDIRECTION, "", line).strip()
    if re.search(r"[`\n]|\$\(", line):
        return []
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    if os.name == "nt":
        lexer.escape = ""
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word in ("|", "&&", "||", ";"):
                commands.append([])
            elif word and set(word) <= set("();<>|&"):
                return []
            else:
                commands[-1].append(word)
    except ValueError:
        return []
    return [command for command in commands if command]


def _exists(program: str, cwd: Any, environment: Any) -> bool:
    """Whether a program is installed. Libraries probe for programs, and one that is absent was not refused."""
    import shutil

    if os.path.dirname(program):
        path = os.path.join(os.fsdecode(cwd or "."), program)
        return os.path.exists(path) or os.path.exists(path + ".exe")
    return shutil.which(program, path=os.pathsep.join(os.get_exec_path(environment))) is not None
