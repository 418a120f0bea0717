"""Sends turns and labels to a store on Postgres while faults are injected, and checks that none is lost.

    scripts/loopback .venv/bin/python benchmarks/soak.py [--seconds N]

It starts its own Postgres (Debian's `postgresql`) and `shinsa serve` on loopback. The faults are redeploys, SIGKILL of
an instance, and a crash and restart of the database. Exits 1 if an acknowledged write is lost or memory keeps growing.
"""

import argparse
import asyncio
import itertools
import os
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import psutil

import shinsa
from shinsa.core import ShinsaError
from shinsa.host.client.local_server import LocalServer

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.postgres import get_postgres_server

CLIENT_COUNT, TURNS_PER_SESSION, CASE_COUNT = 4, 10, 50
TURN_INTERVAL_SECONDS, LABEL_INTERVAL_SECONDS, SAMPLE_INTERVAL_SECONDS = 0.4, 1, 1
REDEPLOY_COUNT, KILL_COUNT, OUTAGE_SECONDS = 10, 20, 5
WINDOW_COUNT = 10
MAX_MEMORY_GROWTH = 0.05
"""The limit on the growth of the server's resident memory from the third window to the last."""
AGENT_CODE = """
def root_agent(prompt, state):
    state["prompts"] = [*state.get("prompts", []), prompt]
    return f"reply to {prompt}"

VERSION = %d
"""


class Soak:
    def __init__(self, postgres, home):
        self.postgres, self.versions = postgres, itertools.count()
        self.agent = self.deploy_agent()
        self.server = psutil.Process(LocalServer(home).find_address().pid)
        rows = [{"id": f"c{n}", "prompt": f"q{n}", "response": "a", "reference": "a"} for n in range(CASE_COUNT)]
        self.run = shinsa.evaluate(rows, ["exact_match"])
        self.acknowledged_turns, self.acknowledged_labels = defaultdict(list), set()
        self.errors, self.faults, self.memory_samples = Counter(), Counter(), []
        self.deadline = 0

    def deploy_agent(self):
        Path("soak_agent.py").write_text(AGENT_CODE % next(self.versions))
        # Instances do not inherit PYTHONPATH, which may select another copy of Shinsa.
        env_vars = {"PYTHONPATH": os.environ.get("PYTHONPATH")}
        return shinsa.deploy("soak_agent.py", env_vars=env_vars, min_instances=1, max_instances=2)

    def kill_instance(self):
        instances = self.agent.client.request("GET", f"/api/agents/{self.agent.name}")["load"]["instances"]
        descendant_ids = {process.pid for process in self.server.children(recursive=True)}
        serving_ids = {instance["pid"] for instance in instances if instance["state"] == "serving"}
        if not (process_ids := descendant_ids & serving_ids):
            raise ShinsaError("No instance is serving.")
        os.kill(min(process_ids), signal.SIGKILL)

    def restart_database(self):
        self.postgres.stop(crash=True)
        time.sleep(OUTAGE_SECONDS)
        self.postgres.start()

    def send_turn(self, client_index, index):
        session_id, prompt = f"s{client_index}-{index // TURNS_PER_SESSION}", f"turn {client_index}-{index}"
        assert self.agent.query(prompt, session_id=session_id)["response"] == f"reply to {prompt}"
        self.acknowledged_turns[session_id].append(prompt)

    def add_label(self, index):
        case_id, reviewer, note = f"c{index % CASE_COUNT}", f"reviewer{index // CASE_COUNT}", f"note {index}"
        self.run.add_labels([{"id": case_id, "metric": "exact_match", "label": "pass", "note": note}], by=reviewer)
        self.acknowledged_labels.add((case_id, reviewer, note))

    def sample_memory(self, _index):
        self.memory_samples.append((time.monotonic(), self.server.memory_info().rss / 2**20, self.server.num_fds()))

    async def call_in_thread(self, name, function, *arguments):
        """Returns whether `function` succeeded, and counts its error otherwise."""
        try:
            await asyncio.to_thread(function, *arguments)
        except ShinsaError as error:
            self.errors[f"{name}: {str(error)[:110]}"] += 1
            return False
        return True

    async def repeat_until_deadline(self, interval_seconds, function, *arguments):
        for index in itertools.takewhile(lambda _: time.monotonic() < self.deadline, itertools.count()):
            call = self.call_in_thread(function.__name__, function, *arguments, index)
            await asyncio.gather(call, asyncio.sleep(interval_seconds))

    async def inject_faults(self, function, count, seconds, offset):
        """Calls `function` once in each of `count` equal periods, at the fraction `offset` of the period."""
        for index in range(count):
            await asyncio.sleep(self.deadline - seconds + seconds * (index + offset) / count - time.monotonic())
            self.faults[function.__name__] += await self.call_in_thread(function.__name__, function)

    async def apply_load(self, seconds):
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(CLIENT_COUNT + 5))
        self.deadline = time.monotonic() + seconds
        await asyncio.gather(
            *(self.repeat_until_deadline(TURN_INTERVAL_SECONDS, self.send_turn, n) for n in range(CLIENT_COUNT)),
            self.repeat_until_deadline(LABEL_INTERVAL_SECONDS, self.add_label),
            self.repeat_until_deadline(SAMPLE_INTERVAL_SECONDS, self.sample_memory),
            self.inject_faults(self.deploy_agent, REDEPLOY_COUNT, seconds, 0.1),
            self.inject_faults(self.kill_instance, KILL_COUNT, seconds, 0.7),
            self.inject_faults(self.restart_database, 1, seconds, 0.5),
        )

    def count_lost_turns(self):
        """A turn is intact if its prompt, its reply and its state change are each stored once."""
        lost_count = 0
        for session_id, prompts in self.acknowledged_turns.items():
            session = self.agent.call("get_session", user_id="user", session_id=session_id)
            parts = (part for event in session["events"] for part in event.get("content", {}).get("parts", ()))
            texts = Counter(part.get("text") for part in parts)
            for prompt in prompts:
                counts = texts[prompt], texts[f"reply to {prompt}"], session["state"].get("prompts", []).count(prompt)
                lost_count += counts != (1, 1, 1)
        return lost_count

    def count_lost_labels(self):
        stored_labels = {(row["id"], row["by"], row["note"]) for row in self.run.labels(history=True).to_list()}
        return len(self.acknowledged_labels - stored_labels)

    def print_report(self, seconds):
        """Returns whether every target is met."""
        windows = defaultdict(list)
        for sample_time, *sample in self.memory_samples:
            elapsed_share = 1 - (self.deadline - sample_time) / seconds
            windows[min(int(elapsed_share * WINDOW_COUNT), WINDOW_COUNT - 1)].append(sample)
        memory = {}
        for index, samples in windows.items():
            memory[index], descriptor_count = map(statistics.median, zip(*samples, strict=True))
            end_seconds = seconds * (index + 1) / WINDOW_COUNT
            print(f"until {end_seconds:5.0f} s: {memory[index]:6.1f} MiB, {descriptor_count:3.0f} file descriptors")
        for message, count in self.errors.most_common():
            print(f"{count:5} x {message}")
        growth = memory[WINDOW_COUNT - 1] / memory[2] - 1
        turn_count, label_count = sum(map(len, self.acknowledged_turns.values())), len(self.acknowledged_labels)
        lost_turn_count, lost_label_count = self.count_lost_turns(), self.count_lost_labels()
        print(f"Injected faults: {dict(self.faults)}\nMemory growth: {growth:+.1%}")
        print(f"Lost turns: {lost_turn_count} of {turn_count}\nLost labels: {lost_label_count} of {label_count}")
        return turn_count and label_count and not (lost_turn_count or lost_label_count) and growth <= MAX_MEMORY_GROWTH


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seconds", type=int, default=600, help="the duration of the load, from 30 to 86400")
    if not 30 <= (seconds := parser.parse_args().seconds) <= 86_400:
        parser.error(f"--seconds must be from 30 to 86400, not {seconds}")
    for name in [name for name in os.environ if name.startswith("SHINSA_")]:
        del os.environ[name]
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        os.environ["SHINSA_HOME"] = str(home := Path(directory, "home"))
        (postgres := get_postgres_server()).use_new_database()
        try:
            soak = Soak(postgres, home)
            asyncio.run(soak.apply_load(seconds))
            return 0 if soak.print_report(seconds) else 1
        finally:
            LocalServer(home).stop()


if __name__ == "__main__":
    sys.exit(main())
