"""What gradwhy does in a load, as counts that stand in for time on a GPU: `counts.py (calls | bytes) LOAD DEPTH`.

It prints each count for the first 100 steps, and then for an ordinary step: the median of the next 60.
`calls` gives gradwhy's calls of torch on tensors, those of them that would wait for a device, its hooks on nodes and
its Python calls. `bytes` gives the memory for tensors that the whole process has asked for.
"""

import os
import statistics
import sys
from collections import Counter

import torch
from loads import build

FIRST, LATER = 100, 60
KINDS = ("torch", "waits", "hooks", "python")
_OURS = f"{os.sep}gradwhy{os.sep}"
_WAITS = {"item", "tolist", "cpu", "equal", "nonzero"}
_HOOKS = {"register_hook", "register_prehook"}
# These tell a fact that the host knows, and run no operation.
_FACTS = set(
    """numel dim stride size element_size data_ptr untyped_storage storage_offset is_floating_point is_complex
    is_inference is_contiguous is_conj is_neg _is_zerotensor""".split()
)


def calls_in(step):
    counts = Counter()

    def note(frame, event, called):
        if _OURS not in frame.f_code.co_filename:
            return
        if event == "call":
            counts["python"] += 1
        elif event == "c_call":
            name = called.__name__
            counts["hooks"] += name in _HOOKS
            is_torchs = isinstance(called.__self__, torch.Tensor) or "_VariableFunctions" in called.__qualname__
            if is_torchs and name not in _FACTS:
                counts["torch"] += 1
                counts["waits"] += name in _WAITS

    sys.setprofile(note)
    step()
    sys.setprofile(None)
    return [counts[kind] for kind in KINDS]


def bytes_in(step):
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        step()
    events = profile.kineto_results.events()
    return [sum(max(0, event.nbytes()) for event in events if event.name() == "[memory]")]


def main(what, name, depth):
    torch.set_num_threads(1)
    step, count = build(name, int(depth)), {"calls": calls_in, "bytes": bytes_in}[what]
    columns = list(zip(*(count(step) for _ in range(FIRST + LATER)), strict=True))
    print(*(sum(column[:FIRST]) for column in columns), *(statistics.median_low(column[FIRST:]) for column in columns))


if __name__ == "__main__":
    main(*sys.argv[1:])
