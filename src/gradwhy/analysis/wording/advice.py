"""The help for a state or a total that one round hands to the next, from `run` and from `check`."""

from __future__ import annotations

from gradwhy.model.findings import Help

TRUNCATED = "gradients will then reach back to the start of each step, and no further"


def detached(variable: str, structure: str) -> str:
    """An expression for the values of `variable` without their history."""
    if structure in ("tuple", "list"):
        each = f"part.detach() for part in {variable}"
        return f"tuple({each})" if structure == "tuple" else f"[{each}]"
    if structure == "dict":
        return f"{{key: part.detach() for key, part in {variable}.items()}}"
    return f"{variable}.detach()"


def detach_state(variable: str, structure: str, where: str) -> list[Help]:
    code = f"{variable} = {detached(variable, structure)}" if structure not in ("nested", "object") else ""
    what = "keep the values" if code else f"call `.detach()` on each tensor in `{variable}`, to keep the values"
    return [
        Help(f"{what} and drop their history, {where}", code, TRUNCATED),
        Help(f"if the batches are independent of each other, reset `{variable}` there instead"),
    ]


def detach_stored(name: str, code: str) -> Help:
    return Help(
        f"call `.detach()` on what is stored as {name}", code, "stored entries will then be constants to later steps"
    )


def reset_total(variable: str, is_list: bool, where: str) -> list[Help]:
    return [
        Help(
            f"start `{variable}` afresh once it has been backpropagated, {where}",
            f"{variable}.clear()" if is_list else f"{variable} = 0.0",
            "each term will then give its gradient exactly once",
        ),
        Help(
            f"if `{variable}` is only for reporting, add `.item()` values to it and call `backward()` on the new term"
        ),
    ]


def accumulated_message(name: str) -> str:
    return f"{name} still contains terms that were already backpropagated"
