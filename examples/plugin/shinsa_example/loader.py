import shlex
import subprocess
from collections.abc import Callable

from shinsa.extend import AgentLoadOptions


def load_command_agent(target: object, options: AgentLoadOptions) -> Callable[[str], str] | None:
    """Loads `command:PROGRAM ARGUMENTS`, a program that reads a prompt and prints its response."""
    if not isinstance(target, str) or not target.startswith("command:"):
        return None
    arguments = shlex.split(target.removeprefix("command:"))

    def run_command(prompt: str) -> str:
        result = subprocess.run(arguments, input=prompt, capture_output=True, encoding="utf-8", check=True)
        return result.stdout.strip()

    return run_command
