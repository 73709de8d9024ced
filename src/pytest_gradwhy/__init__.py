"""The pytest entry point. Every pytest run loads this, so without `--gradwhy` it imports nothing."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    about = "explain autograd errors, and fail tests that have a silent autograd fault"
    parser.getgroup("gradwhy").addoption("--gradwhy", action="store_true", help=about)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "no_gradwhy: do not watch this test under --gradwhy")
    if config.getoption("gradwhy"):
        from gradwhy.hosts.testing import Plugin

        config.pluginmanager.register(Plugin(config), "gradwhy-watch")
