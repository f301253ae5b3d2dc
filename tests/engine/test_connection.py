"""What users are told when a cluster is not as expected. test_cluster.py has the same commands on a real one."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import ray
from ray._private.utils import check_version_info

from causalarena import InfrastructureError
from causalarena.execution import jobs
from causalarena.execution.connection import connected
from causalarena.execution.options import RunOptions


class WithoutAuthentication(BaseHTTPRequestHandler):
    """Answers as Ray's dashboard does with RAY_AUTH_MODE=disabled, which refuses a request that has a token."""

    def do_GET(self):
        self.send_response(401 if self.headers.get("Authorization") else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"ray_version": ray.__version__, "logs": "hello"}).encode())


def test_a_job_needs_no_token_on_a_cluster_with_authentication_off(caplog):
    with HTTPServer(("127.0.0.1", 0), WithoutAuthentication) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            assert jobs.Job(f"http://127.0.0.1:{server.server_port}", "mine").log() == "hello"
        finally:
            server.shutdown()
    assert "has authentication off" in caplog.text


def other_python(*_, **__):
    check_version_info({"ray_version": ray.__version__, "python_version": "3.11.99"}, "this node")


def no_token(*_, **__):
    raise ray.exceptions.AuthenticationError("no token")


@pytest.mark.parametrize(
    ("join", "said"), [(other_python, r"Python: 3\.11\.99 .* Python: 3\."), (no_token, "RAY_AUTH_MODE=disabled")]
)
def test_a_cluster_that_refuses_this_process_is_explained(monkeypatch, join, said):
    monkeypatch.setattr(ray, "init", join)
    with pytest.raises(InfrastructureError, match=said), connected(RunOptions(address="auto")):
        pass


def test_a_failed_job_shows_its_error_and_not_ray_s_banner():
    banner = "Running entrypoint for job mine: python -m causalarena.execution.jobs mine\n"
    for log in (f"{banner}No module named 'causalarena'\n", f"No module named 'causalarena'\n{banner}"):
        assert jobs._last_words(log, "exit code 1") == "No module named 'causalarena'"
    assert jobs._last_words(banner, f"Job failed with exit code -9, last logs:\n{banner}").startswith("Job failed")
