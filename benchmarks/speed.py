"""Times Shinsa beside `adk eval` and, if it is installed, pydantic-evals, and prints each one's time and usage.

    scripts/loopback .venv/bin/python benchmarks/speed.py BENCH [--only judged computed]

BENCH contains the agent, the suite generator and a mock judge that counts requests. Its verdicts are random.
"""

import argparse
import compileall
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import shinsa

BIN_DIRECTORY = Path(sys.executable).parent
JUDGED_CASE_COUNT = 64
JUDGE_CALLS_PER_SECOND = 32 / 0.5
PYDANTIC_EVALS = """
import json
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected
rows = [json.loads(line) for line in open("rows.jsonl")]
cases = [Case(inputs=row, expected_output=row["reference"]) for row in rows]
async def recorded(row):
    return row["response"]
Dataset(name="rows", cases=cases, evaluators=[EqualsExpected()]).evaluate_sync(recorded, progress=False).averages()
"""


def measure_process(command: list[object], directory: Path, **variables: str) -> tuple[float, float]:
    """Returns the seconds and peak megabytes of a whole process."""
    started = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        arguments = [str(BIN_DIRECTORY / str(command[0])), *map(str, command[1:])]
        process = subprocess.Popen(arguments, cwd=directory, env=os.environ | variables, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        # The mock judge fails some verdicts at random, so exit status 1 is expected.
        if os.waitstatus_to_exitcode(status) not in ((0,) if command[0] == "python" else (0, 1)):
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()[-2000:]}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


@contextmanager
def start_mock_judge(bench_directory: Path) -> Iterator[str]:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
    process = subprocess.Popen([sys.executable, bench_directory / "meter.py", str(port)])
    try:
        time.sleep(1)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()


def create_suite(bench_directory: Path, directory: Path, case_count: int, config: str) -> list[object]:
    subprocess.run([sys.executable, bench_directory / "make_suite.py", directory, str(case_count)], check=True)
    return ["eval", "trip_agent", "trips.evalset.json", "--config_file_path", config]


def measure_judged(bench_directory: Path, directory: Path) -> None:
    arguments, seconds = create_suite(bench_directory, directory, JUDGED_CASE_COUNT, "judged.json"), {}
    runs = {
        "shinsa": ["shinsa", *arguments],
        "shinsa, unchanged rerun": ["shinsa", *arguments],
        "adk --parallelism 32": ["adk", *arguments, "--parallelism", 32],
        "adk": ["adk", *arguments],
    }
    print(f"{JUDGED_CASE_COUNT} cases, four judged criteria   seconds  ratio   a case: calls   KB in  KB out")
    with start_mock_judge(bench_directory) as url:
        for name, command in runs.items():
            seconds[name], _ = measure_process(command, directory, OPENAI_API_BASE=f"{url}/v1", OPENAI_API_KEY="unused")
            usage = json.load(urllib.request.urlopen(f"{url}/reset"))
            calls, sent, received = (usage[key] / JUDGED_CASE_COUNT for key in ("calls", "bytes_in", "bytes_out"))
            ratio = seconds[name] / seconds["shinsa"]
            print(
                f"{name:31} {seconds[name]:8.1f} {ratio:6.1f} {calls:15.2f} {sent / 1000:7.1f} {received / 1000:7.1f}"
            )


def measure_adaptive(bench_directory: Path, directory: Path) -> None:
    names = ("final_response_quality", "tool_use_quality", "hallucination", "safety", "general_quality")
    arguments = [
        *create_suite(bench_directory, directory, JUDGED_CASE_COUNT, "")[:3],
        *(f"--metric={name}" for name in names),
    ]
    agent = directory / "trip_agent/agent.py"
    with start_mock_judge(bench_directory) as url:
        for candidate in ("first", "second"):
            measure_process(["shinsa", *arguments, "--judge", "openai/meter"], directory, OPENAI_BASE_URL=f"{url}/v1")
            calls = json.load(urllib.request.urlopen(f"{url}/reset"))["calls"]
            print(
                f"Five adaptive and judged metrics, {candidate} candidate: {calls / JUDGED_CASE_COUNT:.2f} calls a case"
            )
            agent.chmod(0o644)
            agent.write_text(agent.read_text().replace("You plan trips.", "You plan short trips."))


def measure_computed(bench_directory: Path, directory: Path) -> None:
    for case_count in (1, 1000):
        arguments = create_suite(bench_directory, directory, case_count, "computed.json")
        # Alternate the tools and take the best of three, because the machine's load varies.
        pairs = [[measure_process([tool, *arguments], directory) for tool in ("shinsa", "adk")] for _ in range(3)]
        shinsa_result, adk_result = map(min, zip(*pairs, strict=True))
        print(
            f"{case_count} case(s), computed criteria: shinsa {shinsa_result[0]:.1f} s, {shinsa_result[1]:.0f} MB; "
            f"adk {adk_result[0]:.1f} s, {adk_result[1]:.0f} MB; {adk_result[0] / shinsa_result[0]:.1f}x"
        )


def write_rows(directory: Path, count: int) -> None:
    lines = ({"prompt": f"What is {n} + 1?", "response": str(n + 1), "reference": str(n + 1)} for n in range(count))
    (directory / "rows.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def measure_rows(_bench_directory: Path, directory: Path) -> None:
    commands: dict[str, list[object]] = {
        "shinsa score": ["shinsa", "score", "rows.jsonl", "--metric", "exact_match"],
        "shinsa.evaluate": ["python", "-c", "import shinsa; shinsa.evaluate('rows.jsonl', ['exact_match']).summary"],
    }
    peer = {"pydantic-evals": ["python", "-c", PYDANTIC_EVALS]} if find_spec("pydantic_evals") else {}
    for count, runs in ((10_000, commands | peer), (100_000, commands)):
        write_rows(directory, count)
        for name, command in runs.items():
            seconds, megabytes = measure_process(command, directory)
            print(f"{count} recorded rows, exact match: {name} {seconds:.2f} s, {megabytes:.0f} MB")
    for command in (["shinsa", "--help"], ["python", "-c", "import shinsa"]):
        print(f"{' '.join(command)}: {min(measure_process([*command], directory)[0] for _ in range(5)):.2f} s")


def measure_capacity(bench_directory: Path, directory: Path) -> None:
    write_rows(directory, 2000)
    with start_mock_judge(bench_directory) as url:
        command: list[object] = ["shinsa", "score", "rows.jsonl", "--metric", "safety", "--judge", "openai/meter"]
        seconds, _ = measure_process(command, directory, OPENAI_BASE_URL=f"{url}/v1")
        calls = json.load(urllib.request.urlopen(f"{url}/stats"))["calls"]
    print(f"{calls} judge calls in {seconds:.1f} s: {calls / JUDGE_CALLS_PER_SECOND / seconds:.0%} of capacity")


def main() -> None:
    parts = {
        "judged": measure_judged,
        "adaptive": measure_adaptive,
        "computed": measure_computed,
        "rows": measure_rows,
        "capacity": measure_capacity,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bench", type=Path)
    parser.add_argument("--only", nargs="*", choices=parts, default=list(parts))
    options = parser.parse_args()
    # Libraries are compiled when scripts/setup installs them.
    compileall.compile_dir(Path(shinsa.__file__).parent, quiet=1)
    for name in options.only:
        with tempfile.TemporaryDirectory() as temporary_directory:
            directory = Path(temporary_directory)
            os.environ["SHINSA_HOME"] = str(directory / "store")
            # ADK writes its results into the agent's directory.
            shutil.copytree(options.bench / "trip_agent", directory / "trip_agent")
            (directory / "trip_agent").chmod(0o755)
            parts[name](options.bench.resolve(), directory)


if __name__ == "__main__":
    main()
