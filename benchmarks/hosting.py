"""Times Shinsa's hosting beside `adk api_server`, and checks it under load and a crash.

    scripts/loopback .venv/bin/python benchmarks/hosting.py [AGENT_DIRECTORY] [--requests N]

The agent's model must respond immediately, so that only the servers are timed. A request is a new session and one
streamed turn. Requests alternate between servers, so that machine load affects all equally. Exits 1 on a missed target.
"""

import argparse
import asyncio
import os
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import aiohttp

import shinsa
from shinsa.host.client.local_server import LocalServer

MESSAGE = "I enjoy food and can spend 50000 yen"
TOKEN = uuid.uuid4().hex
ROUND_COUNT, CLIENT_COUNT, BURST_SIZE = 5, 9, 300
BIN_DIRECTORY = Path(sys.executable).parent


class RequestError(Exception):
    pass


async def post_json(http, url, body):
    async with http.post(url, json=body) as reply:
        text = await reply.text()
    if not reply.ok or '{"error"' in text:
        raise RequestError(text)
    return text


class ShinsaClient:
    name = "Shinsa"

    def __init__(self, url):
        self.url = url

    async def send_request(self, http, session=None):
        key = {"user_id": "u", "session_id": session or uuid.uuid4().hex}
        if not session:
            await post_json(http, f"{self.url}/sessions", key)
        return await post_json(http, f"{self.url}/stream/stream_query", key | {"message": MESSAGE})

    async def get(self, http, path=""):
        async with http.get(self.url + path) as reply:
            return await reply.json()

    async def list_instances(self, http):
        return (await self.get(http))["load"]["instances"]


class AdkClient:
    def __init__(self, name, url, app):
        self.name, self.url, self.app = name, url, app

    async def send_request(self, http):
        session = uuid.uuid4().hex
        await post_json(http, f"{self.url}/apps/{self.app}/users/u/sessions", {"sessionId": session})
        turn = {"appName": self.app, "userId": "u", "sessionId": session}
        return await post_json(http, f"{self.url}/run_sse", turn | {"newMessage": {"parts": [{"text": MESSAGE}]}})


@contextmanager
def start_adk_server(name, agent, *flags):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [BIN_DIRECTORY / "adk", "api_server", "--port", str(port), "--no-reload", *flags, agent.parent]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield AdkClient(name, f"http://127.0.0.1:{port}", agent.name)
        finally:
            process.kill()


async def measure_seconds(awaitable):
    started = time.perf_counter()
    await awaitable
    return time.perf_counter() - started


async def measure_startup(http, agent):
    """Returns the median seconds from `shinsa deploy` to an answer, and from zero instances to an answer."""
    deploy_times, cold_start_times = [], []
    Path("requirements.txt").write_text("google-adk\n")
    for _ in range(3):
        started = time.perf_counter()
        command = [BIN_DIRECTORY / "shinsa", "deploy", agent, "-r", "requirements.txt", "--idle-seconds", "1"]
        subprocess.run(command, check=True, capture_output=True)
        shinsa_client = ShinsaClient(
            f"{LocalServer(Path(os.environ['SHINSA_HOME'])).find_address().url}/api/agents/{agent.name}"
        )
        await shinsa_client.send_request(http)
        deploy_times.append(time.perf_counter() - started)
        while await shinsa_client.list_instances(http):
            await asyncio.sleep(0.1)
        cold_start_times.append(await measure_seconds(shinsa_client.send_request(http)))
    print(f"Deploy to first answer, when the server must start too: {deploy_times[0]:.2f} s")
    return statistics.median(deploy_times), statistics.median(cold_start_times)


async def measure_performance(http, servers, count):
    """Returns each server's median milliseconds for one client, and its requests a second for several."""
    latencies, rates = {server: [] for server in servers}, {server: [] for server in servers}
    requests_per_client = max(1, count // ROUND_COUNT // CLIENT_COUNT)

    async def run_client(server):
        for _ in range(requests_per_client):
            await server.send_request(http)

    for server in servers:
        await asyncio.gather(*(run_client(server) for _ in range(CLIENT_COUNT)))
    for _ in range(count):
        for server in servers:
            latencies[server].append(await measure_seconds(server.send_request(http)))
    for _ in range(ROUND_COUNT):
        for server in servers:
            rates[server].append(
                requests_per_client
                * CLIENT_COUNT
                / await measure_seconds(asyncio.gather(*(run_client(server) for _ in range(CLIENT_COUNT))))
            )
    return {
        server: (1000 * statistics.median(latencies[server]), statistics.median(rates[server])) for server in servers
    }


async def send_burst(http, shinsa_client, kill):
    """Returns the errors of the failed requests, and whether an earlier session can be continued."""
    session = uuid.uuid4().hex
    await shinsa_client.send_request(http, session)
    (instance,) = await shinsa_client.list_instances(http)
    requests = [asyncio.ensure_future(shinsa_client.send_request(http)) for _ in range(BURST_SIZE)]
    if kill:
        await asyncio.wait(requests, return_when=asyncio.FIRST_COMPLETED)
        os.kill(instance["pid"], signal.SIGKILL)
    failures = [
        result for result in await asyncio.gather(*requests, return_exceptions=True) if isinstance(result, Exception)
    ]
    await shinsa_client.send_request(http, session)
    events = (await shinsa_client.get(http, f"/sessions/{session}?user_id=u"))["events"]
    return failures, sum(event["author"] == "user" for event in events) == 2


def report_target(description, value, is_met):
    print(f"{'ok  ' if is_met else 'MISS'}  {description}: {value}")
    return is_met


async def run_benchmark(agent, count):
    headers, connector = {"Authorization": f"Bearer {TOKEN}"}, aiohttp.TCPConnector(limit=0, keepalive_timeout=2)
    async with aiohttp.ClientSession(headers=headers, connector=connector) as http:
        deploy, cold = await measure_startup(http, agent)
        shinsa_client = ShinsaClient(shinsa.deploy(agent).url)
        with ExitStack() as stack:
            peers = [
                stack.enter_context(start_adk_server("adk api_server", agent)),
                stack.enter_context(
                    start_adk_server("adk api_server, storing nothing", agent, "--no_use_local_storage")
                ),
            ]
            measurements = await measure_performance(http, [shinsa_client, *peers], count)
        for server, (latency, rate) in measurements.items():
            print(f"{server.name:32} {latency:6.1f} ms {rate:6.1f} requests/s")
        burst_failures, _ = await send_burst(http, shinsa_client, kill=False)
        kill_failures, session_continues = await send_burst(http, shinsa_client, kill=True)
    added_latency = measurements[shinsa_client][0] - min(measurements[peer][0] for peer in peers)
    ratio = measurements[shinsa_client][1] / max(measurements[peer][1] for peer in peers)
    errors_name_signal = all("killed by SIGKILL" in str(failure) for failure in kill_failures)
    return [
        report_target("Deploy to first answer, within 5 s", f"{deploy:.2f} s", deploy <= 5),
        report_target("Cold start from zero, within 2 s", f"{cold:.2f} s", cold <= 2),
        report_target(
            "Added to the faster peer's request, at most 5 ms", f"{added_latency:+.1f} ms", added_latency <= 5
        ),
        report_target("Throughput against the faster peer, at least 1x", f"{ratio:.2f}x", ratio >= 1),
        report_target(f"Failed of {BURST_SIZE} concurrent requests", len(burst_failures), not burst_failures),
        report_target(
            f"Failed by a kill, of {CLIENT_COUNT} in flight",
            len(kill_failures),
            len(kill_failures) <= CLIENT_COUNT and errors_name_signal,
        ),
        report_target("The session continues", session_continues, session_continues),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("agent", nargs="?", type=Path, default=Path(__file__).parents[2] / "shared/bench/trip_agent")
    parser.add_argument("--requests", type=int, default=270, help="for each server and figure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        source = options.agent.resolve()
        agent, home = Path(shutil.copytree(source, Path(directory, "agents", source.name))), Path(directory, "home")
        os.chdir(directory)
        os.environ.pop("SHINSA_SERVER", None)
        os.environ.update(SHINSA_HOME=str(home), SHINSA_TOKEN=TOKEN)
        try:
            return 0 if all(asyncio.run(run_benchmark(agent, options.requests))) else 1
        finally:
            LocalServer(home).stop()


if __name__ == "__main__":
    sys.exit(main())
