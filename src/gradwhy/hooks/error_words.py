"""Tell torch's errors apart. They are plain `RuntimeError`s, so only the words can. The cause never comes from them."""

from __future__ import annotations

import re

from gradwhy.trace.events import CrashKind
from gradwhy.trace.facts import Overwritten

_WORDS: dict[CrashKind, str] = {
    "freed": r"backward through the graph a second time",
    "overwritten": r"has been modified by an inplace operation",
    "no-graph": r"element \d+ of tensors does not require grad",
    "unreached": r"differentiated Tensors?.* (not have been used in the graph|does not require grad)"
    r"|is independent of input",
    "illegal-write": r"leaf Variable that requires grad (is being|has been) used in an in-place operation"
    r"|is being modified inplace|view of its base has been modified inplace|moved into the graph interior"
    r"|cannot resize variables that require grad|Can't call \w+_\(\) on Variable that requires grad",
    "out-argument": r"functions with out=\.\.\. arguments don't support automatic differentiation",
    "detached-view": r"Can't detach views in-place",
    "detached-saved": r"saved tensor that has been detached in-place",
    "unreduced": r"Expected to have finished reduction in the prior iteration|has parameters that were not used in",
    "marked-twice": r"Expected to mark a variable ready only once",
    "several-values": r"grad can be implicitly created only for scalar outputs|Expected f\(\*args\) to return a scalar",
    "exported": r"Can't call numpy\(\) on Tensor that requires grad",
    "inference": r"Inference tensors cannot be saved|Inference tensors do not track|for inference tensor"
    r"|(Inplace update to|Setting requires_grad=True on) inference tensor",
    "optimized": r"can't optimize a non.leaf Tensor",
    "deep-copied": r"\(graph leaves\) support the deepcopy protocol",
    "flag-set": r"you can only change requires_grad flags of leaf variables",
    "sent": r"refusing to serialize non.leaf tensor",
    "hooked": r"cannot register a hook on a \w+ that doesn't require gradient|can't retain_grad on Tensor",
    "no-derivative": r"derivative for .* is not implemented|differentiate twice a function that was marked"
    r"|must implement either the backward or vjp",
    "bad-gradients": r"returned an (incorrect number of gradients|invalid gradient)|expected Variable or None"
    r"|returned a gradient different than None",
    "recomputed": r"torch\.utils\.checkpoint: (Recomputed values|A different number of tensors|trying to save more)",
    "reentrant": r"[cC]heckpoint(ing)? is (in|not )compatible with \.grad\(\)",
    "eval-mode": r"RNN backward can only be called in training mode",
    "refused": r"Mismatch in shape: grad_output|created only for real scalar outputs|Mismatch in dtype|Legacy autograd"
    r"|only Tensors of floating point.* can require gradients|Only Tensors of floating point and complex"
    r"|is not differentiable with respect to argument|inside a functorch transform|assign a gradient"
    r"|data set to a tensor that requires gradients|Cannot in\w+ a [tT]ensor that requires grad",
    "out-of-memory": r"out of memory|can't allocate memory|not enough memory|ALLOC_FAILED",
}
_MISSING = r"NoneType|but got None\b|\.grad attribute of a Tensor that is not a leaf"


def crash_kind(error: BaseException) -> CrashKind | None:
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return "out-of-memory"
    if isinstance(error, TypeError | AttributeError | UserWarning):
        return "none-used" if re.search(_MISSING, str(error)) else None
    # The errors of `spawn` and of torchrun are no `RuntimeError`s. They only quote a worker, which reports for itself.
    is_torchs = isinstance(error, RuntimeError) and type(error).__module__.startswith("torch.")
    if not (is_torchs or type(error) in (RuntimeError, NotImplementedError, ValueError)):
        return None
    return next((kind for kind, words in _WORDS.items() if re.search(words, str(error))), None)


def is_a_devices(error: BaseException) -> bool:
    """Whether an accelerator has failed. It says so at whichever call comes next, and at every one after that."""
    words = r"(CUDA|HIP|XPU)( driver)? error|device-side assert"
    is_named = type(error).__name__ == "AcceleratorError"
    return is_named or (type(error) is RuntimeError and re.search(words, str(error)) is not None)


def of_the_hardware(error: BaseException) -> str | None:
    """What has happened, if an error in a read of ours is no bug of ours."""
    if is_a_devices(error):
        return "the device reported an error of the program's"
    return "no memory was left for a read" if crash_kind(error) == "out-of-memory" else None


def is_about_a_stale_view(error: BaseException) -> bool:
    """Whether a result of `unbind`, `split` or `chunk` was used after a write to the whole."""
    return "view of its base has been modified inplace" in str(error)


def is_anomaly_error(error: BaseException) -> bool:
    return type(error) is RuntimeError and "returned nan values in its" in str(error)


def overwritten_in(message: str) -> Overwritten | None:
    found = re.search(r"\[([\d, ]*)\]\].* is at version (\d+); expected version (\d+)", message)
    if not found:
        return None
    return Overwritten(tuple(map(int, re.findall(r"\d+", found[1]))), int(found[2]), int(found[3]))
