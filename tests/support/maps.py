"""Run `gradwhy map`, and read its JSON."""

import json
import math

import pytest


class Map:
    def __init__(self, project, *options, target="train.py"):
        self.project = project
        self.done = project.report("map", *options, target=target)
        self.document = self.done.document["gradient_map"]
        self.terms = {term["name"]: term for term in self.document["terms"]}
        self.parameters = {row["name"]: row for row in self.document["parameters"]}

    def under(self, part):
        rows = [row for name, row in self.parameters.items() if part in name]
        assert rows, f"no `{part}` among {list(self.parameters)}"
        return rows

    def states(self, part=""):
        return {row["state"] for row in self.under(part)}

    def fed_by(self, part):
        return {term for row in self.under(part) for term, norm in row["gradients"].items() if norm is not None}

    def cause(self, part):
        """The one state, line and message of these parameters."""
        found = {(row["state"], *map((row["cause"] or {}).get, ("line", "message"))) for row in self.under(part)}
        assert len(found) == 1, self.done.out
        return found.pop()

    def assert_norms(self, wanted):
        """`wanted` has, for each term, the norm for each parameter's name, or None."""
        for term, norms in wanted.items():
            for name, norm in norms.items():
                got = self.parameters[name]["gradients"][term]
                assert got == (norm and pytest.approx(norm, rel=1e-4, abs=1e-7)), (term, name, self.done.out)
                assert norm is None or math.isfinite(norm)


# A program calls `note(terms)` just before its backward call. Under plain Python that prints what autograd says.
REFERENCE = """
import json, os
_noted = set()
def note(modules, **terms):
    if os.environ.get("REFERENCE") and _noted.isdisjoint(terms):
        _noted.update(terms)
        named = [pair for name, module in modules.items() for pair in module.named_parameters(name)]
        named = [(__import__("re").sub(r"\\.(\\d+)(?=\\.|$)", r"[\\1]", n), p) for n, p in named if p.requires_grad]
        for term, value in terms.items():
            grads = torch.autograd.grad(value, [p for _, p in named], retain_graph=True, allow_unused=True)
            norms = {n: None if g is None else g.to_dense().double().norm().item() for (n, _), g in zip(named, grads)}
            print("reference", json.dumps({term: norms}))
"""


def reference_of(project):
    done = project.python("train.py", env={"REFERENCE": "1"})
    lines = [line.partition("reference ")[2] for line in done.out.splitlines() if "reference " in line]
    assert done.status == 0 and lines, done.err
    return {term: norms for line in lines for term, norms in json.loads(line).items()}
