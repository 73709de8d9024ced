"""What names stand for, however they are spelled."""

import ast
import textwrap

import pytest

from gradwhy.source import resolver
from gradwhy.source.workspace import Workspace


def parsed(text, path="/project/train.py"):
    return Workspace({path: textwrap.dedent(text)}).file(path)


def last_call(file):
    return max(
        (node for node in file.parents if isinstance(node, ast.Call)), key=lambda node: (node.lineno, -node.col_offset)
    )


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("import torch as T\nT.relu(x)", "torch.relu"),
        ("import torch.nn.functional\ntorch.nn.functional.relu(x)", "torch.nn.functional.relu"),
        ("from torch.nn import functional as fn\nfn.relu(x)", "torch.nn.functional.relu"),
        ("from numpy import exp as e\ne(x)", "numpy.exp"),
        ("def f():\n    import numpy as xp\n    xp.exp(x)", "numpy.exp"),
        ("try:\n    import numpy as np\nexcept ImportError:\n    np = None\nnp.exp(x)", "numpy.exp"),
        ("from math import *\nsqrt(x)", "math.sqrt"),
        ("from math import *\nfloat(x)", None),
        ("from fastai.basics import *\nF.relu(x)", "torch.nn.functional.relu"),
        ("F = make\nF.relu(x)", None),
        ("import torch.nn.functional as F\nF = x\nF.relu()", None),
        ("import torch.nn.functional as F\nF.relu(x)\nF = x", "torch.nn.functional.relu"),
        ("import torch as T\ndef f(T):\n    T.relu()", None),
        ("import torch as T\n[T.relu() for T in xs]", None),
        ("import torch as T\n[T for T in xs]\nT.relu(x)", "torch.relu"),
        ("import torch as T\nlambda T: T.relu()", None),
        ("import random\nclass A:\n    def random(self): pass\nrandom.sample(x)", "random.sample"),
        ("import helpers as torch\ntorch.relu(x)", None),
    ],
)
def test_library_names(text, name):
    file = parsed(text)
    assert resolver.library_name(file, last_call(file)) == name


@pytest.mark.parametrize(
    "use", ["from common import T\nT.relu(x)", "from common import *\nT.relu(x)", "import common\ncommon.T.relu(x)"]
)
def test_a_library_that_a_module_of_the_project_hands_on(tmp_path, use):
    (tmp_path / "common.py").write_text("import torch as T\n")
    file = parsed(use, str(tmp_path / "train.py"))
    assert resolver.library_name(file, last_call(file)) == "torch.relu"


def test_modules_that_import_a_name_from_each_other(tmp_path):
    (tmp_path / "a.py").write_text("from b import T\n")
    (tmp_path / "b.py").write_text("from a import T\n")
    file = parsed("from a import T\nT.relu(x)", str(tmp_path / "train.py"))
    assert resolver.library_name(file, last_call(file)) is None


def test_cells_share_their_imports():
    file = Workspace({"#cell-2": "T.relu(x)", "#cell-1": "import torch as T"}).file("#cell-2")
    assert resolver.library_name(file, last_call(file)) == "torch.relu"
    assert resolver.spelling(file, "torch.nn.ModuleList") == "T.nn.ModuleList"


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("import torch as T\nT.relu(x * T.pi)", ["x"]),
        ("T = 2\nf(x / T)", ["x", "T"]),
        ("F = g\nf(F.T @ nn[0].mT)", ["F", "nn[0]"]),
        ("f(x.detach(), y.shape[0], z)", ["z"]),
        ("class A:\n    def f(this):\n        g(this, this.h)", ["this.h"]),
    ],
)
def test_operands(text, found):
    file = parsed(text)
    assert sorted(map(ast.unparse, resolver.operands(file, last_call(file)))) == sorted(found)


FUNCTIONS = """
import random as chance, helpers
def mean(x): pass
class Buffer:
    def sample(self): pass
class Net:
    def forward(me, x): pass
    def sample(me): pass
    def twice(me, x):
        {inside}
net = Net
{outside}
"""


@pytest.mark.parametrize(
    ("inside", "outside", "lines"),
    [
        ("pass", "mean(x)", [3]),
        ("pass", "helpers.mean(x)", [3]),
        ("pass", "x.mean()", []),
        ("pass", "chance.sample(x)", []),
        ("pass", "replay.sample()", [5, 8]),
        ("me.sample()", "", [8]),
        ("me(x)", "", [7]),
        ("pass", "model = Net()\nmodel(x)", [7]),
    ],
)
def test_callees(inside, outside, lines):
    file = parsed(FUNCTIONS.format(inside=inside, outside=outside))
    assert [function.lineno for _, function in resolver.callees(file, last_call(file))] == lines


@pytest.mark.parametrize(
    ("text", "target"), [("import torch.nn.init as I\nI.zeros_(w)", "w"), ("init = v\ninit.add_(w)", "init")]
)
def test_the_target_of_a_write(text, target):
    file = parsed(text)
    assert ast.unparse(resolver.written_by(file, file.statements[-1])) == target


def test_a_value_is_followed_into_a_method_that_keeps_it():
    file = parsed("""
        class Meter:
            def add(this, value):
                this.values.append(value)
        y = net(x)
        z = y * 2
        log.append(z.item())
        meter.add(z)
    """)
    made = (file.frame_of(file.tree.body[1].value),)
    assert [ast.unparse(store.target) for store in resolver.stores_downstream(file.workspace, made)] == [
        "y",
        "z",
        "this.values",
    ]
