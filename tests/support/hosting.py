"""A scripted agent to deploy in tests, and an HTTP client for deployed agents."""

import io
import json
import tarfile
from pathlib import Path

import msgspec
import psutil

from shinsa.core.hosting import DeploySettings, Source

SCRIPTED_AGENT_CODE = '''
import json, os, pathlib, subprocess, sys, time

def agent(prompt, history, state, session_id):
    """Executes the command in the prompt."""
    command, _, argument = prompt.partition(" ")
    if command == "wait":
        pathlib.Path(argument + f".{session_id}").touch()
        while not os.path.exists(argument):
            time.sleep(0.01)
    if command == "raise":
        print("about to fail:", os.environ.get(argument))
        raise ValueError(os.environ.get(argument, argument))
    if command == "set":
        state.update(json.loads(argument))
    if command == "allocate":
        allocation = b"x" * (int(argument) * 2**20)
        time.sleep(60)
    if command == "spawn":
        for new_session in (False, True):
            subprocess.Popen(["sleep", "600"], start_new_session=new_session)
    if command == "env":
        return json.dumps(dict(os.environ))
    info = {"version": VERSION, "pid": os.getpid(), "history": len(history), "state": state, "prompt": prompt}
    return json.dumps(info | {"cores": len(os.sched_getaffinity(0)), "session": session_id}, ensure_ascii=False)

VERSION = 1
'''


def build_archive(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for name, content in files.items():
            content = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def build_source(text=SCRIPTED_AGENT_CODE, entry="main.py:agent", **files):
    return Source(archive=build_archive({"main.py": text, **files}), entry=entry)


class AgentClient:
    """An HTTP client for one agent on a running server."""

    def __init__(self, server, name):
        self.client, self.name, self.path = server.client, name, f"/api/agents/{name}"

    def try_deploy(self, source=None, env_vars=None, **settings):
        body = {"name": self.name, "source": source or build_source(), "settings": DeploySettings(**settings)}
        return self.client.post("/api/deployments", content=msgspec.json.encode(body | {"env_vars": env_vars}))

    def deploy(self, source=None, env_vars=None, **settings):
        reply = self.try_deploy(source, env_vars, **settings)
        assert reply.status_code == 200, reply.text
        return self

    def get(self, path="", **params):
        reply = self.client.get(self.path + path, params=params)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def call(self, method, **arguments):
        return self.client.post(f"{self.path}/call/{method}", json=arguments)

    def stream(self, method, **arguments):
        text = self.client.post(f"{self.path}/stream/{method}", json=arguments).text
        return [json.loads(line.removeprefix("data: ")) for line in text.splitlines() if line]

    def send(self, message, session=None, user="u"):
        return self.call("query", message=message, user_id=user, session_id=session)

    def get_response(self, message, session=None, user="u"):
        reply = self.send(message, session, user)
        assert reply.status_code == 200, reply.text
        return reply.json()["response"]

    def get_json_response(self, message="hi", session=None, user="u"):
        """Sends `message` to the scripted agent, and returns its decoded JSON response."""
        return json.loads(self.get_response(message, session, user))

    def list_pids(self):
        return [instance["pid"] for instance in self.get()["load"]["instances"]]


class Gate:
    """Blocks the scripted agent's `wait` requests until it is opened."""

    def __init__(self, directory):
        self._file = Path(directory) / "gate"
        self.message = f"wait {self._file}"

    def count_waiting(self):
        return len(list(self._file.parent.glob("gate.*")))

    def open(self):
        self._file.touch()


def parse_error(reply):
    return reply.status_code, reply.json()["error"]["message"]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
