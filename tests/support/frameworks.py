"""Tests that need Lightning, the Hugging Face libraries or FSDP2."""

import importlib.util

import pytest

HUGGING_FACE = ("accelerate", "transformers.trainer", "transformers.models.gpt2.modeling_gpt2", "peft")


def needing(project, package):
    """Skip the test without a framework, and otherwise have it imported beforehand."""
    if package and importlib.util.find_spec(package) is None:
        pytest.skip(f"{package} is not installed")
    project.preload = {None: (), "lightning": ("lightning",)}.get(package, HUGGING_FACE)


def needs_fsdp():
    if not hasattr(importlib.import_module("torch.distributed.fsdp"), "fully_shard"):
        pytest.skip("this torch has no public FSDP2")
