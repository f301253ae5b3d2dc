"""Local means local. The proof runs where only loopback exists, so a regression shows and reaches nobody."""

import ipaddress
import os
import re
import shutil
import subprocess
import sys

import pytest

ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
SESSION = """
import signal, subprocess, sys, urllib.request

program = [sys.executable, "-m", "causalarena"]
subprocess.run([*program, "run", "quickstart", "--replicates", "5"], check=True)
ui = subprocess.Popen([*program, "ui", "results/quickstart"], stdout=subprocess.PIPE, text=True)
server, _, token = ui.stdout.readline().partition("#")[0].partition("/?token=")
for page in ("/", "/ajax-api/3.0/mlflow/ui-telemetry", "/api/2.0/mlflow/experiments/get?experiment_id=1"):
    request = urllib.request.Request(server + page, headers={"Authorization": f"Bearer {token}"})
    body = urllib.request.urlopen(request).read()
assert b"quickstart" in body
ui.send_signal(signal.SIGTERM)
assert ui.wait() == 130
"""


def test_a_default_run_and_ui_use_loopback_only_and_leave_no_process(tmp_path):
    if not all(map(shutil.which, ("unshare", "ip", "strace"))) or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("needs strace, iproute2 and network namespaces")
    # strace ends only when every process has. MLflow keeps quiet by itself under CI, so those variables stay out.
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg", "-o", "trace"]
    command = [*ISOLATED, "sh", "-c", 'ip link set lo up && "$@"', "sh", *trace, sys.executable, "-c", SESSION]
    subprocess.run(
        command, cwd=tmp_path, env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)}, check=True, timeout=300
    )

    calls = [line for line in (tmp_path / "trace").read_text().splitlines() if "sa_family=AF_INET" in line]
    assert sum("bind(" in call for call in calls) > 5
    assert sum("connect(" in call for call in calls) > 5
    for call in calls:
        address = ipaddress.ip_address(re.search(r'(?:inet_addr\(|AF_INET6, )"(.+?)"', call)[1])
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, call
        assert "htons(53)" not in call
