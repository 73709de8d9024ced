"""Hold Weights & Biases in its disabled mode, whatever the program asks for."""

from __future__ import annotations

import os
import sys
from typing import Any

from gradwhy.model.imports import after_import
from gradwhy.sandbox import refusals


def install() -> None:
    after_import("wandb.env", _silence_error_reports)
    after_import("wandb.sdk.wandb_settings", _fix_mode)
    after_import("wandb.sdk.wandb_init", _give_runs_a_folder)
    after_import("wandb.apis.public.api", _refuse_queries)
    after_import("wandb", _replace_functions)


def _silence_error_reports() -> None:
    vars(sys.modules["wandb.env"])["error_reporting_enabled"] = lambda: False


def _fix_mode() -> None:
    """Arguments, variables and settings files all end in this one field."""
    settings: Any = sys.modules["wandb.sdk.wandb_settings"].Settings
    settings.mode = property(lambda _: "disabled", lambda _, mode: None)


def _give_runs_a_folder() -> None:
    """Programs save into `run.dir`, which a disabled run names but does not make."""
    starter: Any = sys.modules["wandb.sdk.wandb_init"]._WandbInit
    original = starter.make_disabled_run

    def make_disabled_run(*arguments: Any, **options: Any) -> Any:
        run = original(*arguments, **options)
        os.makedirs(run.dir, exist_ok=True)
        return run

    starter.make_disabled_run = make_disabled_run


def _refuse_queries() -> None:
    """These ignore the mode, and only the server has their answers."""
    sys.modules["wandb.apis.public.api"].Api.__init__ = refusals.refusing("reaching the server of `wandb.Api`")


def _replace_functions() -> None:
    wandb = vars(sys.modules["wandb"])
    if "init" not in wandb:  # the program's own module of that name
        return
    wandb["login"] = lambda *arguments, **options: True  # when disabled it reports failure, on which programs stop
    for name in ("sweep", "agent", "controller"):
        wandb[name] = refusals.refusing(f"reaching the server of `wandb.{name}`")
