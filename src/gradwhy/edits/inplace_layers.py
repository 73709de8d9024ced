"""Switch off the in-place mode of a layer."""

from __future__ import annotations

from collections.abc import Iterator

from gradwhy.edits.ideas import Spelling
from gradwhy.queries.inplace_layers import InplaceLayer, flag_of, layers_running
from gradwhy.source import edits
from gradwhy.source.syntax import last_name
from gradwhy.source.workspace import Workspace


def switched_off(source: Workspace, called: set[str], operation: str | None) -> Iterator[Spelling]:
    """Ways to switch off the in-place mode of the layers that may have run `operation`, the likeliest ones first."""
    switches, near, paired = layers_running(source, called, operation)
    if paired or len(near) == 1:
        yield _spelling(paired or near, False)
    for switch in near[:4] if len(near) > 1 else ():
        yield _spelling([switch], True)
    for group in (near, switches) if switches else ():
        yield _spelling(group, operation is None)


def _spelling(switches: list[InplaceLayer], is_guess: bool) -> Spelling:
    changes = []
    for file, call, *_ in switches:
        flag = flag_of(file, call)
        assert flag is not None
        changes.append(
            edits.replace(file, flag, "False") if flag in call.args else edits.set_keyword(file, call, "inplace", None)
        )
    lines = sorted({switch.call.lineno for switch in switches})
    kinds = " and ".join(dict.fromkeys(f"`{last_name(switch.call)}`" for switch in switches))
    where = f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}"
    return Spelling(f"switch off the in-place mode of {kinds} on {where}", changes, is_guess)
