"""What a deploy uploads, and what it refuses."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import shinsa
from shinsa.cli import main
from shinsa.core import InputError
from shinsa.host.client.archive import build_file_upload, build_object_upload, locate_agent
from shinsa.host.client.code_references import scan_code
from shinsa.host.client.deploy_variables import collect_variables
from shinsa.host.client.engine_config import read_engine_config


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (directory := tmp_path / "project").mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.delenv("TZ", raising=False)


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")


def list_uploaded(target, *extra_packages):
    return list(build_file_upload(*locate_agent(target), map(Path, extra_packages)).files)


def get_variables(target, **env_vars):
    path, attribute = locate_agent(target)
    file_set = build_file_upload(path, attribute, []).file_set
    variables = collect_variables(path, read_engine_config(path)[0], env_vars, file_set)
    return {name: variable.value for name, variable in variables.items()}


@pytest.mark.parametrize("ignore_file", [".gitignore", ".gcloudignore", ".ae_ignore"])
def test_ignore_file_excludes_its_patterns(ignore_file):
    names = ["agent.py", "a.pem", "sub/b.pem", "public.pem", "top.txt", "sub/top.txt", "鍵/c.txt", "sub/d/e.txt"]
    write_files({f"bot/{name}": "" for name in names})
    write_files({f"bot/{ignore_file}": "\ufeff*.pem\r\n# top.txt\n!public.pem\n /top.txt \n鍵/\nsub/d/e.txt"})
    assert list_uploaded("bot") == ["bot/agent.py", "bot/public.pem", "bot/sub/top.txt"]


@pytest.mark.parametrize("target", ["team/help", "team/help/agent.py:answer", "team/single.py:answer"])
def test_only_imported_modules_of_siblings_are_uploaded(target):
    code = "from team.pay.rates import RATE\nfrom team import shared"
    write_files({"team/help/agent.py": code, "team/single.py": code, "team/pay/rates.py": "from . import tax"})
    unused = ["team/pay/agent.py", "team/pay/key.json", "team/other/key.json", "team/key.json", "team/unused.py"]
    expected = ["team/__init__.py", "team/pay/__init__.py", "team/pay/tax.py", "team/shared.py"]
    write_files(dict.fromkeys([*unused, *expected], ""))
    entry = "team/single.py" if "single" in target else "team/help/agent.py"
    assert list_uploaded(target) == sorted([*expected, entry, "team/pay/rates.py"])


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("open('data/a.csv')", ["data/a.csv"]),
        ("read_csv('top.csv')", ["top.csv"]),
        ("Path(__file__).resolve().parents[1] / 'data' / 'a.csv'", ["data/a.csv"]),
        ("os.path.join(os.path.dirname(__file__), '..', 'top.csv')", ["top.csv"]),
        ("open(f'data/{name}.txt')", ["data/b.txt"]),
        ("settings.ROOT / 'data' / name", ["data/a.csv", "data/b.txt"]),
        ("Path('data').glob('*.csv')", ["data/a.csv"]),
        ("Path(__file__).with_name('.hidden.txt')", ["bot/.hidden.txt"]),
        ("Path('.').rglob('*.csv'), Path(__file__).parents[1].glob('*/*.txt')", []),
        ("open('data/{}.txt'.format(name)), connect('sqlite:///top.csv')", ["data/b.txt", "top.csv"]),
        ("open(os.environ['TABLE_FILE'])", ["top.csv"]),
        ("reply['data'], open('top.csv', 'a'), Path(__file__).parent.parent, root / f'{name}.csv'", []),
    ],
)
def test_data_files_that_the_code_names_are_uploaded(expression, expected):
    write_files({"bot/agent.py": expression, ".env": "TABLE_FILE=top.csv\nOTHER_FILE=data/a.csv"})
    write_files(dict.fromkeys(["data/a.csv", "data/b.txt", "top.csv", "bot/.hidden.txt"], ""))
    assert list_uploaded("bot") == sorted(["bot/agent.py", *expected])


def test_package_that_loads_files_or_modules_dynamically_is_uploaded_whole():
    files = {
        "bot/agent.py": "import prompts, plugins",
        "prompts/__init__.py": "def load(name): return (Path(__file__).parent / name).read_text()",
        "prompts/ja.txt": "",
        "plugins/__init__.py": "def load(name): return importlib.import_module(name)",
        "plugins/search.py": "",
    }
    write_files(files)
    assert list_uploaded("bot") == sorted(files)


@pytest.mark.parametrize(
    ("files", "path", "cause"),
    [
        ({"bot/.gitignore": "*.csv"}, "bot/fares.csv", ".gitignore excludes"),
        ({".gitignore": "data/"}, "data/fares.csv", ".gitignore excludes"),
        ({"pay/agent.py": ""}, "pay/fares.csv", "belongs to the agent pay"),
        ({"pay/__init__.py": ""}, "pay/fares.csv", "belongs to the agent pay"),
    ],
)
def test_needed_file_that_is_excluded_is_refused_until_the_user_decides(files, path, cause):
    write_files(files | {"bot/agent.py": f"\nopen({path!r})", path: ""})
    with pytest.raises(InputError, match=f"bot/agent.py, line 2, names {path}, which {cause}"):
        list_uploaded("bot")
    assert path in list_uploaded("bot", path)
    write_files({str(Path(path).with_name(".ae_ignore")): "fares.csv"})
    assert list_uploaded("bot") == ["bot/agent.py"]


def test_variables_follow_the_precedence_of_a_local_run_and_of_adk(monkeypatch):
    monkeypatch.setenv("FROM_SHELL", "shell")
    config = {"env_vars": {"FROM_CONFIG": "config", "FROM_FLAG": {"secret": "name"}}}
    write_files({"bot/agent.py": "", "bot/.agent_engine_config.json": json.dumps(config)})
    write_files({".env": "FROM_PARENT=parent\nFROM_SHELL=parent\nFROM_CONFIG=parent\nSHINSA_TOKEN=server"})
    expected = {"FROM_PARENT": "parent", "FROM_SHELL": "shell", "FROM_CONFIG": "config", "FROM_FLAG": "1"}
    assert get_variables("bot", FROM_FLAG=1) == expected
    with pytest.raises(InputError, match=r"env_vars\.FROM_FLAG has no value"):
        get_variables("bot")
    write_files({"bot/.env": "FROM_CONFIG=own"})
    assert get_variables("bot", FROM_FLAG=None) == {"FROM_CONFIG": "own"}


@pytest.mark.parametrize(
    "code",
    [
        "os.environ['SHOP_REGION']",
        "getenv('SHOP_REGION', 'east')",
        "def get_setting(name): return os.environ.get(name)\nget_setting('SHOP_REGION')",
        "class S(BaseSettings):\n model_config = SettingsConfigDict(env_prefix='shop_')\n region: str",
        "load_dotenv('.env.local')",
    ],
)
def test_variable_that_would_be_missing_is_refused(code, monkeypatch):
    monkeypatch.setenv("SHOP_REGION", "west")
    write_files({"bot/agent.py": f"{code}\nos.getenv('HOME'), os.getenv('NEVER_SET')", ".env.local": "SHOP_REGION=a"})
    with pytest.raises(InputError, match="SHOP_REGION"):
        get_variables("bot")
    assert get_variables("bot", SHOP_REGION="north") == {"SHOP_REGION": "north"}
    assert get_variables("bot", SHOP_REGION=None) == {}


def test_key_is_not_deployed_without_its_endpoint(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    write_files({"bot/agent.py": ""})
    assert get_variables("bot") == {}
    with pytest.raises(InputError, match="reads OPENAI_BASE_URL"):
        get_variables("bot", OPENAI_API_KEY="key")


def test_judge_key_is_required_only_if_a_setting_can_select_its_branch(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-the-judge")
    write_files({"bot/agent.py": "if os.getenv('BOT_MODEL'):\n    key = os.getenv('OPENAI_API_KEY')"})
    assert get_variables("bot") == {}
    with pytest.raises(InputError, match="reads OPENAI_API_KEY"):
        get_variables("bot", BOT_MODEL="openai/model")


def test_function_of_a_script_is_packed_with_its_data_and_variable_names():
    code = "import os\nTABLE = 'fares.csv'\ndef answer(prompt): return open(TABLE).read() + os.environ['CITY']"
    write_files({"script.py": code, "fares.csv": ""})
    namespace = {"__name__": "__main__"}
    exec(compile(code, str(Path("script.py").absolute()), "exec"), namespace)
    upload = build_object_upload(namespace["answer"], [])
    assert (list(upload.files), upload.file_set.variable_names) == (["fares.csv"], {"CITY"})


@pytest.mark.parametrize(("text", "cause"), [("{", "line 1"), ("[]", "object"), ('{"min_instances": "x"}', "min_inst")])
def test_invalid_engine_config_names_the_file_and_cause(text, cause):
    write_files({"bot/.agent_engine_config.json": text})
    with pytest.raises(InputError, match=rf"\.agent_engine_config\.json.*{cause}"):
        read_engine_config(Path("bot"))


EXPRESSIONS = st.recursive(
    st.sampled_from(["__file__", "a", "b", "'x/y.txt'", "'['", "1"]),
    lambda operand: st.builds(
        str.format,
        st.sampled_from(["({} / {})", "({} + {})", "Path({}, {}).parent", "os.path.join({}, *{})", "open({}, {})"]),
        operand,
        operand,
    ),
)


@settings(max_examples=50, derandomize=True)
@given(EXPRESSIONS, EXPRESSIONS)
def test_mutually_recursive_assignments_give_bounded_patterns(first, second):
    assert all(len(path.pattern) < 300 for path in scan_code(f"a = {first}\nb = {second}").paths)


@pytest.mark.slow
def test_deployed_agent_has_its_data_variables_and_config(server, monkeypatch):
    monkeypatch.setenv("SHINSA_SERVER", server.url)
    monkeypatch.setenv("SHINSA_TOKEN", server.token)
    config = {"container_concurrency": 2, "min_instances": 1, "extra_packages": ["../../lib/units.py"], "labels": {}}
    code = """
import os, units
from pathlib import Path
def answer(prompt):
    suffix = (Path(__file__).parents[1] / "suffix.txt").read_text()
    return open("data/fare.txt").read() + units.NAME + suffix + os.environ["MARK"]
"""
    write_files(
        {
            "agents/fares/agent.py": code,
            "agents/fares/.agent_engine_config.json": json.dumps(config),
            "agents/fares/.gitignore": "notes.md",
            "agents/fares/notes.md": "",
            "agents/suffix.txt": "です",
            "data/fare.txt": "980",
            "lib/units.py": "NAME = '円'",
            ".env": "MARK=。",
        }
    )
    output = CliRunner().invoke(main, ["deploy", "agents/fares/agent.py:answer", "--min-instances=0"]).output
    for line in ("  data/fare.txt", "  agents/fares/notes.md (.gitignore)", "Variables from .env: MARK"):
        assert line in output.splitlines(), output
    assert "Not applied from .agent_engine_config.json: labels" in output
    deployed = shinsa.deployed("fares")
    assert (deployed.revision.settings.concurrency, deployed.revision.settings.min_instances) == (2, 0)
    assert deployed.query("?")["response"] == "980円です。"
