import os
import sys

import pytest
from support.running import build_prompt_case, run_one

from shinsa.agents.loader import import_agent, load_agent
from shinsa.core import Edit, InputError

IMPORT_SOURCE = "from support.scripted_adk import build_scripted_agent\n"
AGENT_SOURCE = IMPORT_SOURCE + "root_agent = build_scripted_agent('yes')\n"
INIT_SOURCE = "from . import agent\n"
WORDS_SOURCE = "WORD = 'yes'\n"
AGENT_TEMPLATE = IMPORT_SOURCE + "{}\nroot_agent = build_scripted_agent(WORD)\n"
APP_SOURCE = (
    AGENT_SOURCE.replace("'yes'", "'bare'")
    + "from google.adk.apps import App\napp = App(name='a', root_agent=build_scripted_agent('yes'))\n"
)
CONFIG_YAML = (
    "name: root\nmodel: gemini-2.5-flash\ninstruction: Help.\nbefore_model_callbacks:\n  - name: bot.canned.reply\n"
)
CALLBACK_SOURCE = """from google.adk.models import LlmResponse
def reply(callback_context, llm_request):
    return LlmResponse(content={"role": "model", "parts": [{"text": "yes"}]})
"""


@pytest.mark.parametrize(
    ("target", "files"),
    [
        ("bot", {"bot/__init__.py": INIT_SOURCE, "bot/agent.py": AGENT_SOURCE}),
        ("bot/", {"bot/__init__.py": "", "bot/agent.py": AGENT_SOURCE}),
        ("bot", {"bot/__init__.py": AGENT_SOURCE}),
        ("bot", {"bot/agent.py": APP_SOURCE}),
        ("bot", {"bot/agent.py": AGENT_SOURCE + "app = object()\n"}),
        (
            "bot",
            {
                "bot/agent.py": IMPORT_SOURCE
                + "async def get_agent_async():\n    return build_scripted_agent('yes'), None\n"
            },
        ),
        ("a/bot", {"a/bot/agent.py": AGENT_TEMPLATE.format("from .words import WORD"), "a/bot/words.py": WORDS_SOURCE}),
        (
            "a/bot",
            {"a/bot/agent.py": AGENT_TEMPLATE.format("from bot.words import WORD"), "a/bot/words.py": WORDS_SOURCE},
        ),
        ("a/bot", {"a/bot/agent.py": AGENT_TEMPLATE.format("from words import WORD"), "a/bot/words.py": WORDS_SOURCE}),
        ("a/bot", {"a/__init__.py": WORDS_SOURCE, "a/bot/agent.py": AGENT_TEMPLATE.format("from .. import WORD")}),
        (
            "旅行 v1.2",
            {
                "旅行 v1.2/agent.py": AGENT_TEMPLATE.format("from .words import WORD"),
                "旅行 v1.2/words.py": WORDS_SOURCE,
            },
        ),
        ("json", {"json/__init__.py": INIT_SOURCE, "json/agent.py": AGENT_SOURCE}),
        (
            "bot/agent.py",
            {"bot/agent.py": AGENT_TEMPLATE.format("from .words import WORD"), "bot/words.py": WORDS_SOURCE},
        ),
        ("bot.agent", {"bot/__init__.py": "", "bot/agent.py": AGENT_SOURCE}),
        ("bot.agent:root_agent", {"bot/__init__.py": "", "bot/agent.py": AGENT_SOURCE}),
        ("bot:answer", {"bot.py": "def answer(prompt):\n    return 'yes'\n"}),
        ("bot:answer", {"bot.py": "def answer(prompt):\n    return 'yes'\n", "bot/data.txt": ""}),
        ("a/bot.py:it.ask", {"a/bot.py": "class B:\n    def ask(self, q):\n        return 'yes'\nit = B()\n"}),
        ("bot", {"bot/root_agent.yaml": CONFIG_YAML, "bot/canned.py": CALLBACK_SOURCE}),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_each_layout_loads_and_reloads_from_another_directory(write_files, monkeypatch, target, files):
    root = write_files(files | {"elsewhere/.keep": ""})
    agent = import_agent(target)
    assert run_one(agent).response == "yes"
    assert agent.directory.is_relative_to(root)
    monkeypatch.chdir(root / "elsewhere")
    assert run_one(import_agent(agent.reference)).response == "yes"
    assert hasattr(sys.modules["json"], "loads")


@pytest.mark.slow
def test_adk_agent_in_a_worker_reports_its_attributes_and_takes_edits(write_files):
    source = (
        IMPORT_SOURCE + "root_agent = build_scripted_agent(lambda r: r.config.system_instruction, instruction='Old.')"
    )
    root = write_files({"bot/agent.py": source})
    agent = load_agent("bot")
    assert (agent.name, agent.reference, agent.directory) == ("root", str(root / "bot"), root / "bot")
    assert run_one(agent.copy_with_edits([Edit("root", None, "Old", "New")])).response.startswith("New.")


def test_only_module_level_object_has_reference(write_files):
    root = write_files({"bot/__init__.py": "", "bot/agent.py": AGENT_SOURCE})
    sys.path.insert(0, str(root))
    from bot import agent as module

    assert load_agent(module.root_agent).reference == f"{root / 'bot/agent.py'}:root_agent"
    assert run_one(import_agent(load_agent(module).reference)).response == "yes"
    assert load_agent(lambda prompt: "").reference is None


def test_nearest_dotenv_is_loaded_before_import_without_overriding_variables(write_files):
    source = "import os\nWORD = os.environ['BOT_A'] + os.environ['BOT_B']\ndef answer(prompt): return WORD"
    write_files({".env": "BOT_A=far", "a/.env": "\ufeffBOT_A=近\nBOT_B=file", "a/bot/agent.py": source})
    os.environ["BOT_B"] = "set"
    assert run_one("a/bot/agent.py:answer").response == "近set"


@pytest.mark.parametrize("by_variable", [True, False])
def test_dotenv_can_be_disabled(write_files, by_variable):
    write_files({".env": "BOT_A=1", "bot.py": "import os\ndef answer(prompt): return os.environ.get('BOT_A', 'unset')"})
    os.environ["ADK_DISABLE_LOAD_DOTENV"] = str(by_variable)
    assert run_one("bot:answer", dotenv=by_variable).response == "unset"


@pytest.mark.parametrize("prefix", ["", "async "])
def test_reset_data_runs_before_each_case_and_disables_concurrency(write_files, prefix):
    source = f"seen = []\n{prefix}def reset_data():\n    seen.clear()\n"
    source += "root_agent = build_scripted_agent(lambda r: seen.append(1) or str(len(seen)))"
    write_files({"bot/__init__.py": INIT_SOURCE, "bot/agent.py": IMPORT_SOURCE + source})
    agent = import_agent("bot")
    assert [run_one(agent, build_prompt_case("a", "b")).response for _ in range(2)] == ["2", "2"]
    assert agent.max_parallel == 1


@pytest.mark.parametrize(
    ("target", "source", "message"),
    [
        ("bot", "x = 1\nraise KeyError('API_KEY')", r"(?s)KeyError: 'API_KEY'.*agent.py\", line 2"),
        ("bot.agent", "import no_such_library", r"(?s)No module named 'no_such_library'.*line 1"),
        ("bot", "def broken(:", r"(?s)SyntaxError.*def broken"),
        ("bot", "import sys\nsys.exit('no key')", "SystemExit: no key"),
        ("bot", "def answer(prompt): ...", "no `app`, `root_agent`.*agent.py:answer"),
        ("bot", "root_agent = 3", "of type int"),
        ("bot/agent.py:anser", "def answer(prompt): ...", "Did you mean 'answer'"),
        ("./bott", "", "no such directory, file or module. Did you mean 'bot'"),
        ("bott", "", "Did you mean 'bot'"),
        (".", "", "These subdirectories have one: bot"),
        ("bot/set.json", "", "Give the agent first"),
    ],
)
def test_load_error_reports_root_cause(write_files, target, source, message):
    write_files({"bot/agent.py": source, "bot/set.json": "{}"})
    with pytest.raises(InputError, match=message):
        import_agent(target)


@pytest.mark.parametrize("option", ["model", "agent_name"])
def test_unsupported_option_is_rejected(option):
    with pytest.raises(InputError, match=f"{option} cannot be used"):
        load_agent(lambda prompt: "", **{option: "x"})
