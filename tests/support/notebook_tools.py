"""Notebooks made from programs, and a real Jupyter kernel to run cells in."""

import ast
import itertools
import json
import sys
from pathlib import Path

import nbformat
import pytest
from jupyter_client import KernelManager
from jupyter_client.kernelspec import KernelSpec

from support.forking import environment

COLAB = Path(sys.prefix, "colab")
_NO_COLAB = pytest.mark.skipif(not COLAB.is_dir(), reason="Colab's IPython is not installed; `make test` does that")
# The environment that gives each end of the supported range.
IPYTHONS = [pytest.param({}, id="newest"), pytest.param({"PYTHONPATH": str(COLAB)}, id="colab", marks=_NO_COLAB)]


def cells_of(source):
    """Cut a program before each loop, function and class. Also returns how many lines precede each cell."""
    lines = source.splitlines(keepends=True)
    blocks = (node for node in ast.parse(source).body if hasattr(node, "body"))
    starts = [0, *([*getattr(node, "decorator_list", ()), node][0].lineno - 1 for node in blocks)]
    return ["".join(lines[start:end]) for start, end in itertools.pairwise([*starts, None])], starts


def write_notebook(path, cells):
    old = [nbformat.v4.new_output("stream", text="größer\n")]
    code = [nbformat.v4.new_code_cell(cell, outputs=old, metadata={"tags": ["kept"]}) for cell in cells]
    nbformat.write(nbformat.v4.new_notebook(cells=[nbformat.v4.new_markdown_cell("# Title"), *code]), path)


def saved(cells, metadata=None, indent=1, split=True):
    """The JSON of a notebook. A cell is its text, or that and its metadata."""
    pairs = (cell if isinstance(cell, tuple) else (cell, {}) for cell in cells)
    code = [
        {"cell_type": "code", "metadata": own, "outputs": [], "source": text.splitlines(True) if split else text}
        for text, own in pairs
    ]
    return json.dumps({"nbformat": 4, "nbformat_minor": 0, "metadata": metadata or {}, "cells": code}, indent=indent)


class Kernel:
    def __init__(self, folder, env):
        self.manager = KernelManager()
        self.manager._kernel_spec = KernelSpec(
            argv=[sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        )
        self.manager.start_kernel(cwd=folder, env=environment(env | {"IPYTHONDIR": str(folder)}))
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(120)
        self.count = 0

    def run(self, cell, **options):
        """The outputs of a cell, as (kind, content)."""
        outputs = []
        reply = self.client.execute_interactive(
            cell, timeout=120, output_hook=outputs.append, stop_on_error=False, **options
        )
        self.count = reply["content"]["execution_count"]
        return [(m["msg_type"], m["content"]) for m in outputs if m["msg_type"] in ("error", "display_data", "stream")]

    def reports(self, *cells):
        outputs = [output for cell in cells for output in self.run(cell)]
        assert "gradwhy" not in "".join(content["text"] for kind, content in outputs if kind == "stream"), outputs
        return [content["data"]["text/plain"] for kind, content in outputs if kind == "display_data"]

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)
