"""The page that explains each rule."""

from __future__ import annotations

from importlib.resources import files

from gradwhy.model.findings import FAMILIES, known_rule


def page(rule: str) -> str:
    return (files("gradwhy.rules") / FAMILIES[known_rule(rule)] / f"{rule}.md").read_text(encoding="utf-8")


def summary(rule: str) -> str:
    return " ".join(page(rule).split("\n\n")[1].split())
