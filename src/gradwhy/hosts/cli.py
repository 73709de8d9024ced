"""The command line."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING, NoReturn

from gradwhy.engine.settings import Settings, settings_for
from gradwhy.hosts.console import Console, write_output
from gradwhy.model.errors import UsageError
from gradwhy.model.version import __version__
from gradwhy.report.files import ReportFiles
from gradwhy.report.text import printable
from gradwhy.rules import registry

if TYPE_CHECKING:
    from gradwhy.launch.program import Program


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see `{self.prog} --help`")


def _positive(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError(f"`{text}` is not a positive whole number")
    return int(text)


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdigit() or not 0 < float(text) < 1e6:
        raise argparse.ArgumentTypeError(f"`{text}` is not a positive number of seconds below a million")
    return float(text)


def _add_reports(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", metavar="FILE", help="also write the findings as JSON; - is standard output")
    command.add_argument("--sarif", metavar="FILE", help="also write them as SARIF 2.1.0")
    command.add_argument("--html", metavar="FILE", help="also write them as a self-contained page")
    command.add_argument("--select", metavar="RULES", action="append", help="report only these rules (comma-separated)")
    command.add_argument("--ignore", metavar="RULES", action="append", help="do not report these rules")


def _add_trial_limits(command: argparse.ArgumentParser, steps: str) -> None:
    command.add_argument("--steps", metavar="N", type=_positive, help=steps)
    command.add_argument(
        "--timeout",
        metavar="SECONDS",
        type=_seconds,
        default=300.0,
        help="for a run's start-up, and again for its training (default: 300)",
    )
    command.add_argument(
        "--offline",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="refuse connections to servers, also on this machine (the default)",
    )


def _add_program(command: argparse.ArgumentParser) -> None:
    command.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as `python -m` does")
    command.add_argument(
        "program", nargs=argparse.REMAINDER, metavar="SCRIPT", help="the program and its own arguments"
    )


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="gradwhy", description="Explain PyTorch autograd faults, down to the line and the variable.")
    parser.add_argument("--version", action="version", version=f"gradwhy {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    program = "[OPTIONS] (SCRIPT | -m MODULE | NOTEBOOK) [ARGS...]"

    about = "run a program unchanged and explain its faults"
    run = commands.add_parser("run", help=about, description=about, usage=f"gradwhy run {program}", allow_abbrev=False)
    _add_reports(run)
    run.add_argument("--strict", action="store_true", help="exit with 1 if it has findings or could not be checked")
    run.add_argument("--steps", metavar="N", type=_positive, help="stop the program after N updates, and report")
    _add_program(run)
    run.set_defaults(action=_run)

    about = "try repairs in contained runs, and print the verified diff"
    fix = commands.add_parser("fix", help=about, description=about, usage=f"gradwhy fix {program}", allow_abbrev=False)
    _add_reports(fix)
    fix.add_argument("--apply", action="store_true", help="write the verified repair to the source files")
    fix.add_argument("--pick", metavar="N", type=_positive, help="choose among repairs that train differently")
    _add_trial_limits(fix, "stop each run after N updates")
    _add_program(fix)
    fix.set_defaults(action=_fix)

    about = "show which term of the loss trains which parameter"
    map_ = commands.add_parser("map", help=about, description=about, usage=f"gradwhy map {program}", allow_abbrev=False)
    map_.add_argument("--json", metavar="FILE", help="also write the map as JSON; - is standard output")
    map_.add_argument("--html", metavar="FILE", help="also draw it as a heat map, on a self-contained page")
    _add_trial_limits(map_, "stop the program after N updates, and not as soon as it has shown enough")
    _add_program(map_)
    map_.set_defaults(action=_map)

    about = "find faults without running anything"
    check = commands.add_parser("check", help=about, description=about, allow_abbrev=False)
    _add_reports(check)
    check.add_argument("paths", nargs="+", metavar="PATH", help="Python files, notebooks, or folders of them")
    check.set_defaults(action=_check)

    about = "mark the findings of `check` in an editor, as a language server"
    server = commands.add_parser("server", help=about, description=about, allow_abbrev=False)
    server.add_argument("--stdio", action="store_true", help="speak on standard input and output, as it does anyway")
    server.add_argument("--clientProcessId", help=argparse.SUPPRESS)  # VS Code's client adds it
    server.set_defaults(action=_server)

    about = "say what a rule means and how to repair it"
    explain = commands.add_parser("explain", help=about, description=about)
    explain.add_argument("rule", nargs="?", metavar="RULE", help="without one, list the rules")
    explain.set_defaults(action=_explain)
    return parser


def _program(options: argparse.Namespace) -> Program:
    from gradwhy.launch.program import Program

    words = [*(options.module or []), *options.program]
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise UsageError(f"name the program to run, as in `gradwhy {options.command} train.py`")
    return Program(words[0], (*options.handed_on, *words[1:]), options.module is not None)


def _settings(options: argparse.Namespace, folder: str) -> Settings:
    return settings_for(folder, options.select, options.ignore, getattr(options, "strict", False))


def _reports(options: argparse.Namespace) -> ReportFiles:
    return ReportFiles.checked(json=options.json, sarif=options.sarif, html=options.html)


def _run(options: argparse.Namespace) -> int:
    from gradwhy.hosts.run import Run

    program = _program(options)
    return Run(program, _settings(options, program.folder), _reports(options), options.steps).main()


def _fix(options: argparse.Namespace) -> int:
    from gradwhy.hosts.fix import Fix
    from gradwhy.repair.trial import Request

    program = _program(options)
    request = Request(
        program,
        _settings(options, program.folder),
        options.timeout,
        options.steps,
        options.html is not None,
        offline=options.offline,
    )
    return Fix(request, _reports(options), options.apply, options.pick).main()


def _map(options: argparse.Namespace) -> int:
    from gradwhy.hosts.map import show_map
    from gradwhy.repair.trial import Request

    program, reports = _program(options), ReportFiles.checked(json=options.json, html=options.html)
    request = Request(
        program,
        settings_for(program.folder),
        options.timeout,
        options.steps,
        reports.wants("html"),
        offline=options.offline,
        maps=True,
    )
    return show_map(request, reports)


def _check(options: argparse.Namespace) -> int:
    from gradwhy.hosts.check import check

    return check(options.paths, lambda folder: _settings(options, folder), _reports(options))


def _server(options: argparse.Namespace) -> int:
    from gradwhy.hosts.editor import serve

    return serve()


def _explain(options: argparse.Namespace) -> int:
    text = (
        registry.page(options.rule)
        if options.rule
        else "".join(f"{rule:22}{registry.summary(rule)}\n" for rule in registry.NAMES)
    )
    write_output(text.encode())
    return 0


def _take_local_rank(words: list[str], at: int) -> list[str]:
    """Remove the option that `torch.distributed.launch` puts first, for what it takes to be the program."""
    option, joined, _ = "".join(words[at : at + 1]).partition("=")
    end = at + (0 if option not in ("--local-rank", "--local_rank") else 1 if joined else 2)
    taken, words[at:end] = words[at:end], []
    return taken


def _split(words: list[str], parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Our own options, parsed. argparse would drop a `--`, and trip over options, among the program's."""
    given, words = words, list(words)
    handed_on = _take_local_rank(words, 0)
    if words[:1] not in (["run"], ["fix"], ["map"]):
        return parser.parse_args(given)
    flags = ("--strict", "--apply", "--offline", "--no-offline", "--help", "-h")
    at = 1
    while at < len(words) and words[at].startswith("-") and words[at] not in ("-m", "--"):
        if taken := _take_local_rank(words, at):
            handed_on += taken
        else:
            at += 1 if words[at] in flags or "=" in words[at] else 2
    options = parser.parse_args(words[:at])
    rest = words[at:]
    options.module, options.program = (rest[1:], []) if rest[:1] == ["-m"] else (None, rest)
    options.handed_on = handed_on
    return options


def main(arguments: list[str] | None = None) -> int:
    parser, console = _parser(), Console()
    try:
        options = _split(sys.argv[1:] if arguments is None else arguments, parser)
        if options.command is None:
            console.write(parser.format_help())
            return 2
        return options.action(options)  # type: ignore[no-any-return]
    except UsageError as error:
        console.write(f"gradwhy: {printable(str(error))}\n")
        return 2
