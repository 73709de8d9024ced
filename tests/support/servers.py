"""Real servers on loopback, which a trial must not reach."""

import contextlib
import glob
import http.server
import os
import shutil
import socket
import subprocess
import tempfile
import threading

import pytest


class _Recording(http.server.BaseHTTPRequestHandler):
    def answer(self):
        self.server.requests.append(
            (self.command, self.path, self.rfile.read(int(self.headers["Content-Length"] or 0)))
        )
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def web_server():
    """It notes each request in `requests`."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Recording) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def postgres():
    """The port and the socket's folder of a new PostgreSQL, whose user is `me`."""
    initdb = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
    if initdb is None:
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        user = None if os.geteuid() else "nobody"  # it refuses to run as root
        if user:
            shutil.chown(folder, user)
        port, control = free_port(), os.path.join(os.path.dirname(initdb), "pg_ctl")

        def run(*words):
            subprocess.run([*words, "-D", f"{folder}/data"], user=user, cwd=folder, check=True, capture_output=True)

        run(initdb, "--username=me", "--auth=trust", "--no-sync")
        run(control, "start", "--log=log", "-o", f"-h 127.0.0.1 -p {port} -k {folder} -F")
        try:
            yield port, folder
        finally:
            run(control, "stop", "--mode=immediate")
