import os
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

SHARED = Path(__file__).parents[2] / "shared"
PROVIDER_VARIABLES = ("OPENAI_", "GOOGLE_", "GEMINI_", "ANTHROPIC_", "OLLAMA_", "AWS_", "AZURE_", "SHINSA_")
SLOW_PATH_PREFIXES = (
    "agents/test_adk",
    "agents/test_scheduler",
    "alignment/test_adoption",
    "api/test_alignment",
    "cli/",
    "cluster/",
    "conformance/",
    "demo/",
    "engine/test_false_passes",
    "faults/",
    "host/",
    "judge/test_severity",
    "labels/test_label_context",
    "media/",
    "metrics/test_adaptive_rubrics",
    "metrics/test_judged",
    "models/test_adaptation",
    "models/test_faults",
    "models/test_providers",
    "results/test_browser",
    "results/test_report_layout",
    "server/",
    "stats/test_intervals",
    "stats/test_paired",
    "store/",
    "test_adk",
    "test_docs",
    "test_plugins",
    "test_pytest_plugin",
    "video/",
    "workers/",
)

# Google's libraries and LiteLLM would otherwise look for cloud metadata or call home.
os.environ.update(NO_GCE_CHECK="True", LITELLM_LOCAL_MODEL_COST_MAP="True")
# Once a test has loaded gRPC, its fork handlers would start threads in every child, and abort some of them.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
# Hypothesis would parse every loaded module for constants. That is slow, and makes examples depend on the test order.
providers._get_local_constants = lambda: providers._local_constants


def pytest_ignore_collect(collection_path, config):
    """A quick run does not import the slow files, whose libraries take half a minute to load."""
    path = collection_path.as_posix().removeprefix(f"{Path(__file__).parent.as_posix()}/")
    return True if config.option.markexpr == "not slow" and path.startswith(SLOW_PATH_PREFIXES) else None


def pytest_collection_modifyitems(items):
    ranks = {}
    for item in items:
        path = item.nodeid.removeprefix("tests/")
        if is_slow := path.startswith(SLOW_PATH_PREFIXES):
            item.add_marker(pytest.mark.slow)
        ranks[item] = (not path.startswith("test_docs"), not is_slow)
    # The slow files start first, so that no process is left running one at the end.
    items.sort(key=ranks.get)


@pytest.fixture(autouse=True)
def home(tmp_path):
    """Gives each test its own store, and none of the developer's keys."""
    before = dict(os.environ)
    for name in before:
        if name.startswith(PROVIDER_VARIABLES):
            del os.environ[name]
    os.environ.update(SHINSA_HOME=str(tmp_path / "home"), AWS_EC2_METADATA_DISABLED="true")
    yield tmp_path / "home"
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture(scope="session")
def shared():
    """The folder of outside data beside the checkout, which is not part of the repository."""
    if not SHARED.is_dir():
        pytest.skip("needs the data in ../shared")
    return SHARED
