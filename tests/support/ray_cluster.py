"""A Ray cluster of two nodes with one CPU each, on loopback."""

import os
import secrets
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

START_TIMEOUT_SECONDS = 180
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    # Other tests may load the machine, and Ray must not kill a worker or mark a node dead because of that.
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_health_check_failure_threshold": "60",
    "RAY_raylet_start_wait_time_s": str(START_TIMEOUT_SECONDS),
}
_NODE_ARGUMENTS = (
    *("--block", "--disable-usage-stats", "--num-cpus=1", "--num-gpus=0", "--object-store-memory=80000000"),
    *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
)


def find_free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def start_two_node_cluster():
    """Sets RAY_ADDRESS. The nodes get none of this process's other variables, as on another machine."""
    if any(stats.isup and name != "lo" for name, stats in psutil.net_if_stats().items()):
        stop = pytest.fail if os.environ.get("REQUIRE_RAY") else pytest.skip
        stop("Ray listens on every interface and looks for cloud metadata: run this under scripts/loopback")
    port, nodes = find_free_port(), []
    shared_variables = _SETTINGS | {"RAY_AUTH_TOKEN": secrets.token_hex(16)}
    # A short path, since Ray keeps its sockets in it.
    with TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as directory:
        env = shared_variables | {
            "PATH": os.environ["PATH"],
            "HOME": directory,
            "TMPDIR": directory,
            "NO_GCE_CHECK": "True",
        }
        head = ("--head", f"--port={port}", "--include-dashboard=false", "--no-monitor", f"--temp-dir={directory}")
        try:
            for role in (head, (f"--address=127.0.0.1:{port}",)):
                log = Path(directory, f"node{len(nodes)}.log")
                command = [sys.executable, "-u", "-m", "ray.scripts.scripts", "start", *role, *_NODE_ARGUMENTS]
                with log.open("wb") as output:
                    nodes.append(psutil.Popen(command, env=env, cwd=directory, stdout=output, stderr=subprocess.STDOUT))
                _wait_for_startup(nodes[-1], log)
            with pytest.MonkeyPatch.context() as patch:
                for name, value in (shared_variables | {"RAY_ADDRESS": f"127.0.0.1:{port}"}).items():
                    patch.setenv(name, value)
                yield nodes
        finally:
            for node in reversed(nodes):
                kill_node(node)


def kill_node(node):
    with suppress(psutil.Error):
        for process in (node, *node.children(recursive=True)):
            with suppress(psutil.Error):
                process.kill()
    node.wait()


def _wait_for_startup(node, log):
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while "Ray runtime started" not in (log_text := log.read_text(errors="replace")):
        assert node.poll() is None and time.monotonic() < deadline, log_text
        time.sleep(0.1)
