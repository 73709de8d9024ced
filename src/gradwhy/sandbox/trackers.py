"""Switch experiment trackers off, so that a trial is not logged as a run."""

from __future__ import annotations

import functools
import os
import sys
from types import ModuleType

from gradwhy.model.imports import after_import
from gradwhy.sandbox import tracker_mlflow, tracker_wandb

_SWITCHES = {
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_DISABLE_AUTO_LOGGING": "1",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "DVCLIVE_TEST": "1",
    "DVC_STUDIO_OFFLINE": "true",
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
}
# These lead to a run, a store or a process that the user has outside the trial.
_INHERITED = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "WANDB_SERVICE")


has_closed_the_hub = False  # and not the user


def forget_inherited() -> None:
    """For the trial's first process only: what a child inherits, the program chose."""
    for name in _INHERITED:
        os.environ.pop(name, None)


def switch_off(scratch: str, offline: bool) -> None:
    global has_closed_the_hub
    if offline:  # or it would ask its server about a model, for a long time, before it turns to its cache
        has_closed_the_hub = os.environ.get("HF_HUB_OFFLINE", "0") == "0"
        os.environ["HF_HUB_OFFLINE"] = "1"
        for name in ("huggingface_hub.constants", "datasets.config"):  # the program may set that variable too
            after_import(name, functools.partial(_close_the_hub, name))
    store = os.path.join(scratch, "trackers")
    os.makedirs(store, exist_ok=True)
    os.environ.update(_SWITCHES, COMET_OFFLINE_DIRECTORY=os.path.join(store, "comet"))
    # A program's own settings win over variables, so these two are changed from within.
    tracker_mlflow.install(os.path.join(store, "mlflow"))
    tracker_wandb.install()
    after_import("tensorboard.compat", _keep_tensorboard_in_python)


def _close_the_hub(module: str) -> None:
    if "HF_HUB_OFFLINE" in (settings := vars(sys.modules[module])):
        settings["HF_HUB_OFFLINE"] = True


def _keep_tensorboard_in_python() -> None:
    """Unless it finds this module, TensorBoard writes through TensorFlow's native code where that is installed."""
    vars(sys.modules["tensorboard.compat"])["notf"] = ModuleType("tensorboard.compat.notf")
