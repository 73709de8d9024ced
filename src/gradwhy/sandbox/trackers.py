"""Switch experiment trackers off, so that a trial is not logged as a run."""

from __future__ import annotations

import os
import sys
from types import ModuleType

from gradwhy.launch.imports import after_import

_SWITCHES = {
    "WANDB_MODE": "disabled",
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_DISABLE_AUTO_LOGGING": "1",
    "COMET_START_ONLINE": "0",
    "NEPTUNE_MODE": "debug",
    "CLEARML_OFFLINE_MODE": "1",
    "DVCLIVE_TEST": "1",
    "DVC_STUDIO_OFFLINE": "true",
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def switch_off(scratch: str) -> None:
    os.environ.update(_SWITCHES)
    # These have no switch, so they get a store that goes away with the trial.
    store = os.path.join(scratch, "trackers")
    os.makedirs(store, exist_ok=True)
    os.environ.update(
        MLFLOW_TRACKING_URI="sqlite:///" + os.path.join(store, "mlflow.db"),
        COMET_OFFLINE_DIRECTORY=os.path.join(store, "comet"),
    )
    for name in ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "MLFLOW_REGISTRY_URI"):
        os.environ.pop(name, None)
    after_import("tensorboard.compat", _keep_tensorboard_in_python)


def _keep_tensorboard_in_python() -> None:
    """Unless it finds this module, TensorBoard writes through TensorFlow's native code where that is installed."""
    vars(sys.modules["tensorboard.compat"])["notf"] = ModuleType("tensorboard.compat.notf")
