"""Give MLflow a scratch store in place of any server. A store in local files needs none, as it is in the view."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from gradwhy.model.imports import after_import
from gradwhy.sandbox import refusals

_LOCAL_STORES = ("", "file", "sqlite")
_LOCAL_ARTIFACTS = ("", "file", "runs", "models")  # the last two are looked up in a store
_DATABRICKS = ("databricks", "databricks-uc", "uc")  # whole URIs that look like paths
_ALLOW_FILES = "MLFLOW_ALLOW_FILE_STORE"
_REFUSED = "reaching a server of MLflow"


def install(folder: str) -> None:
    os.environ.setdefault("MLFLOW_TRACKING_URI", os.path.join(folder, "runs"))
    after_import("mlflow.tracking.registry", functools.partial(_redirect_stores, folder))
    after_import("mlflow.store.artifact.artifact_repository_registry", functools.partial(_redirect_artifacts, folder))
    after_import("mlflow.utils.rest_utils", _refuse_requests)


def _scheme(uri: str) -> str:
    return uri if uri in _DATABRICKS else str(importlib.import_module("mlflow.utils.uri").get_uri_scheme(uri))


def _redirect_stores(folder: str) -> None:
    """However a URI was given, its store is built here. So the program still reads back the URI that it set."""
    registry: Any = sys.modules["mlflow.tracking.registry"].StoreRegistry
    original = registry.get_store_builder
    runs = os.path.join(folder, "runs")
    builders = {
        "mlflow.tracking_store": lambda store_uri, **_: _run_store(runs),
        "mlflow.model_registry_store": lambda store_uri, **_: _model_store(os.path.join(folder, "models")),
    }

    def get_store_builder(self: Any, store_uri: str) -> Any:
        if store_uri != runs and _scheme(store_uri) in _LOCAL_STORES:
            return original(self, store_uri)
        return builders.get(self.group_name) or refusals.refusing(_REFUSED)

    registry.get_store_builder = get_store_builder


def _redirect_artifacts(folder: str) -> None:
    """An experiment may keep its artifacts on a server or in a bucket, wherever its store is."""
    registry: Any = sys.modules["mlflow.store.artifact.artifact_repository_registry"].ArtifactRepositoryRegistry
    original = registry.get_artifact_repository

    def get_artifact_repository(self: Any, artifact_uri: str, *arguments: Any, **options: Any) -> Any:
        if _scheme(artifact_uri) not in _LOCAL_ARTIFACTS:
            parts = (part for part in artifact_uri.replace(":", "/").split("/") if part.strip("."))
            artifact_uri = os.path.join(folder, "artifacts", *parts)
        return original(self, artifact_uri, *arguments, **options)

    registry.get_artifact_repository = get_artifact_repository


def _refuse_requests() -> None:
    """For the clients that go round the stores, such as that of deployments."""
    vars(sys.modules["mlflow.utils.rest_utils"])["http_request"] = refusals.refusing(_REFUSED)


@contextlib.contextmanager
def _files_allowed() -> Iterator[None]:
    """MLflow wants to be asked for a store in files, the only kind that mlflow-skinny has."""
    earlier = os.environ.get(_ALLOW_FILES)
    os.environ[_ALLOW_FILES] = "true"
    try:
        yield
    finally:
        if earlier is None:
            del os.environ[_ALLOW_FILES]
        else:
            os.environ[_ALLOW_FILES] = earlier


def _model_store(folder: str) -> Any:
    with _files_allowed():
        return importlib.import_module("mlflow.store.model_registry.file_store").FileStore(folder)


def _run_store(folder: str) -> Any:
    with _files_allowed():
        store = importlib.import_module("mlflow.store.tracking.file_store").FileStore(folder, folder)
    _make_up_what_is_named(store)
    return store


def _make_up_what_is_named(store: Any) -> None:
    """A program may name an experiment, or resume a run, by an ID that only its server knows."""
    get_experiment, find_run = store.get_experiment, store._find_run_root

    def experiment(experiment_id: Any) -> Any:
        if experiment_id is not None and not store._has_experiment(str(experiment_id)):
            store._create_experiment_with_id(f"experiment {experiment_id}", str(experiment_id), None, None)
        return get_experiment(experiment_id)

    def run_root(run_uuid: str, *arguments: Any, **options: Any) -> Any:
        found = find_run(run_uuid, *arguments, **options)
        if found[1] is not None:
            return found
        active = getattr(sys.modules.get("mlflow.tracking.fluent"), "_active_experiment_id", None)
        made = store.create_run(active, "gradwhy", 0, [], None).info.run_id
        place = find_run(made)[1]
        with open(os.path.join(place, store.META_DATA_FILE_NAME), "r+", encoding="utf-8") as stream:
            yaml = importlib.import_module("yaml")
            record = yaml.safe_load(stream)
            record = {key: each.replace(made, run_uuid) if type(each) is str else each for key, each in record.items()}
            stream.seek(0)
            yaml.safe_dump(record, stream)
            stream.truncate()
        os.rename(place, os.path.join(os.path.dirname(place), run_uuid))
        return find_run(run_uuid, *arguments, **options)

    store.get_experiment, store._find_run_root = experiment, run_root
