"""Trials do not reach the user's trackers. The real libraries run against a stand-in server on loopback."""

import http.server
import json
import textwrap
import threading

import pytest
from support.frameworks import needing
from support.programs import SILENT
from support.speed import sampled, slow_except

KEY = "k" * 40
# One answer that serves each of MLflow's calls, and each of the queries with which W&B logs in and starts a run.
ANSWER = {
    "experiment_id": "7",
    "experiment": {"experiment_id": "7", "name": "tides", "lifecycle_stage": "active"},
    "run": {"info": {"run_id": "a" * 32, "experiment_id": "7", "lifecycle_stage": "active", "status": "RUNNING"}},
    "data": {"viewer": {"id": "1", "entity": "team", "username": "user", "flags": "{}", "teams": {"edges": []}}},
}


class Handler(http.server.BaseHTTPRequestHandler):
    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(f"{self.command} {self.path}")
        body = json.dumps(ANSWER).encode()
        self.send_response(200 if self.path.startswith("/") else 403)  # as the proxy, it lets nothing through
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_CONNECT = answer

    def log_message(self, *_):
        pass


@pytest.fixture
def tracked(project, tmp_path_factory):
    """A project whose every URL leads to the stand-in. That is its proxy too, which would show any other."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        project.requests = server.requests = []
        proxies = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
        project.env = dict.fromkeys(("STAND_IN", "WANDB_BASE_URL", "DATABRICKS_HOST", *proxies), url) | {
            "no_proxy": "127.0.0.1,localhost",
            "NO_PROXY": "127.0.0.1,localhost",
            "HOME": str(tmp_path_factory.mktemp("home")),
            "WANDB_API_KEY": KEY,
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_INIT_TIMEOUT": "3",
            "DATABRICKS_TOKEN": KEY,
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
        }
        yield project
        server.shutdown()


def program(*parts):
    return "import os, subprocess, sys\nURL = os.environ['STAND_IN']\n" + "\n".join(map(textwrap.dedent, parts))


def fix(project, *parts):
    """The fault needs one trial only, as each imports the tracker anew."""
    done = project.write(program(*parts, SILENT, "train()")).spawn("-m", "gradwhy", "fix", "train.py", env=project.env)
    assert (done.status, ".backward()\n" in done.out, project.requests) == (0, True, []), done.err
    return done


def reaches_server(project, *parts):
    """Whether the plain program does. It may fail afterwards, as the stand-in is no real tracker."""
    done = project.write(program(*parts), "plain.py", "").spawn("plain.py", env=project.env)
    requests, project.requests[:] = list(project.requests), []
    assert all(request.split()[1].startswith("/") for request in requests), (requests, done.err)
    return bool(requests)


MLFLOW_RUN = """
with mlflow.start_run(run_name="first") as run:
    mlflow.log_param("rate", 0.1)
    mlflow.log_metric("loss", 2.0, step=1)
    mlflow.log_text("notes", "notes.txt")
assert mlflow.get_run(run.info.run_id).data.metrics == {"loss": 2.0}
assert mlflow.artifacts.load_text(run.info.artifact_uri + "/notes.txt") == "notes"
"""
WANDB_RUN = """
wandb.log({"loss": 2.0, "table": wandb.Table(columns=["a"], data=[[1]])})
run.summary["best"] = 2.0
wandb.config.update({"depth": 2})
assert run.name and run.id and run.disabled and wandb.config.depth == 2
run.log_artifact(wandb.Artifact("weights", "model"))
open(os.path.join(run.dir, "weights.pt"), "w").close()
wandb.finish()
"""


def in_child(code):
    return f"subprocess.run([sys.executable, '-c', {program(code)!r}], check=True)"


MLFLOW = {
    "set_tracking_uri": "mlflow.set_tracking_uri(URL)\nmlflow.set_experiment('tides')\n"
    "assert mlflow.get_tracking_uri() == URL" + MLFLOW_RUN,
    "imported name": "from mlflow import set_tracking_uri\nset_tracking_uri(uri=URL)" + MLFLOW_RUN,
    "variable": "os.environ['MLFLOW_TRACKING_URI'] = URL" + MLFLOW_RUN,
    "client": """
        client = mlflow.MlflowClient(tracking_uri=URL)
        run = client.create_run(client.create_experiment("waves"))
        client.log_metric(run.info.run_id, "loss", 2.0)
    """,
    "registry": """
        os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"
        mlflow.set_tracking_uri("mlruns")
        mlflow.set_registry_uri(URL)
        mlflow.MlflowClient().create_registered_model("tide")
        assert mlflow.MlflowClient(registry_uri=URL).get_registered_model("tide").name == "tide"
    """,
    "known IDs": """
        mlflow.set_tracking_uri(URL)
        mlflow.set_experiment(experiment_id="42")
        with mlflow.start_run(run_id="1" * 32) as run:
            mlflow.log_metric("loss", 2.0)
        assert (run.info.run_id, run.info.experiment_id) == ("1" * 32, "42")
    """,
    "artifacts": "os.environ['MLFLOW_ALLOW_FILE_STORE'] = 'true'\nmlflow.set_tracking_uri('mlruns')\n"
    "mlflow.set_experiment(experiment_id=mlflow.create_experiment(os.urandom(4).hex(), URL + '/artifacts'))"
    + MLFLOW_RUN,
    "child": in_child("import mlflow\nmlflow.set_tracking_uri(URL)" + MLFLOW_RUN),
}
WANDB = {
    "mode": "run = wandb.init(project='tides', mode='online')" + WANDB_RUN,
    "settings": "run = wandb.init(settings=wandb.Settings(mode='online', base_url=URL))" + WANDB_RUN,
    "settings as a dict": "run = wandb.init(settings={'mode': 'online'})" + WANDB_RUN,
    "variable": "os.environ['WANDB_MODE'] = 'online'\nrun = wandb.init()" + WANDB_RUN,
    "no variable": "os.environ.pop('WANDB_MODE', None)\nfrom wandb import init\nrun = init()" + WANDB_RUN,
    "login": f"os.environ['WANDB_MODE'] = 'online'\nassert wandb.login(key={KEY!r}, host=URL, verify=True)",
    "setup": "wandb.setup(wandb.Settings(mode='online'))\nrun = wandb.init()" + WANDB_RUN,
    "child": in_child("import wandb\nrun = wandb.init(mode='online')" + WANDB_RUN),
}
WAYS = {f"{name}: {way}": code for name, ways in (("mlflow", MLFLOW), ("wandb", WANDB)) for way, code in ways.items()}


QUICK = ["mlflow: set_tracking_uri", "wandb: mode"]


@pytest.mark.parametrize("way", slow_except(sampled(WAYS, 5, QUICK), QUICK))
def test_a_program_that_reaches_its_tracker_does_not_in_a_trial(tracked, way):
    library = way.partition(":")[0]
    needing(tracked, library)
    assert reaches_server(tracked, f"import {library}", WAYS[way])
    assert "do not allow" not in fix(tracked, f"import {library}", WAYS[way]).err


LOGGERS = {"mlflow": "MLFlowLogger('tides', tracking_uri=URL)", "wandb": "WandbLogger(project='tides', mode='online')"}


@pytest.mark.slow
@pytest.mark.parametrize("library", LOGGERS)
def test_the_loggers_of_lightning(tracked, library):
    needing(tracked, library)
    needing(tracked, "lightning")
    code = f"""
        from lightning.pytorch.loggers import MLFlowLogger, WandbLogger
        logger = {LOGGERS[library]}
        logger.log_hyperparams({{"rate": 0.1}})
        logger.log_metrics({{"loss": 2.0}}, step=1)
        assert logger.name and logger.version
        logger.finalize("success")
    """
    assert reaches_server(tracked, code)
    fix(tracked, code)


@pytest.mark.slow
def test_a_server_in_the_users_variables_and_databricks(tracked):
    needing(tracked, "mlflow")
    tracked.env |= {"MLFLOW_TRACKING_URI": tracked.env["STAND_IN"], "MLFLOW_RUN_ID": "a" * 32}
    assert reaches_server(tracked, "import mlflow", MLFLOW_RUN)
    fix(tracked, "import mlflow", MLFLOW_RUN, "mlflow.set_tracking_uri('databricks')", MLFLOW_RUN)


@pytest.mark.slow
def test_a_local_store_is_read_but_not_changed(tracked):
    needing(tracked, "mlflow")
    tracked.env["MLFLOW_ALLOW_FILE_STORE"] = "true"
    start = "import mlflow\nmlflow.set_tracking_uri('mlruns')"
    assert not reaches_server(tracked, start, "mlflow.create_experiment('earlier')")
    before = sorted((tracked.folder / "mlruns").rglob("*"))
    fix(tracked, start, "assert mlflow.get_experiment_by_name('earlier')", MLFLOW_RUN)
    assert sorted((tracked.folder / "mlruns").rglob("*")) == before


QUESTIONS = {
    "wandb.Api": "wandb.Api().run('team/tides/1')",
    "wandb.sweep": "wandb.sweep({'method': 'grid', 'parameters': {'rate': {'values': [1]}}}, project='tides')",
    "MLflow": "mlflow.deployments.get_deploy_client(URL).list_endpoints()",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", QUESTIONS)
def test_what_only_a_server_can_answer_is_refused_by_name(tracked, name):
    needing(tracked, name.partition(".")[0].lower())
    start = "import mlflow.deployments" if name == "MLflow" else "import wandb"
    assert reaches_server(tracked, start, QUESTIONS[name])
    done = fix(tracked, start, f"try:\n    {QUESTIONS[name]}\nexcept PermissionError:\n    pass")
    assert any("do not allow reaching" in line and name in line for line in done.err.splitlines()), done.err
