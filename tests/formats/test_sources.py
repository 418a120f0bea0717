import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.adk_files import build_eval_case, build_eval_set, save_json

from shinsa.core import Config, InputError
from shinsa.formats.sources import inspect_file, load_suites


@pytest.fixture(autouse=True)
def eval_set_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_json(
        Path("bot/trips.evalset.json"),
        build_eval_set(build_eval_case("kyoto"), build_eval_case("nara"), build_eval_case("a:b")),
    )
    save_json(Path("bot/test_config.json"), {"criteria": {"outer": 1}})
    save_json(Path("bot/more/copy.test.json"), build_eval_set())
    save_json(Path("bot/.venv/library.test.json"), [])


def load_case_ids(*arguments, **options):
    return [loaded.id for suite in load_suites(arguments, **options) for loaded in suite.cases]


def test_directory_loads_both_suffixes_with_sibling_configs():
    nested_suite, root_suite = load_suites(["bot"])
    assert (nested_suite.id, root_suite.id) == ("trips (more/copy.test.json)", "trips (trips.evalset.json)")
    assert (nested_suite.config, root_suite.config.criteria[0].name) == (None, "outer")
    assert {suite.config.parallelism for suite in load_suites(["bot"], config=Config(parallelism=7))} == {7}


def test_cases_are_selected_by_path_or_by_set_id():
    assert load_case_ids("bot/trips.evalset.json:nara, a:b") == ["nara", "a:b"]
    assert load_case_ids("trips:nara", "./bot/trips.evalset.json:kyoto", agent_dir=Path("bot")) == ["kyoto", "nara"]
    assert load_case_ids("trips:" + "nara," * 100, agent_dir=Path("bot")) == ["nara"]


@pytest.mark.skipif(sys.platform == "win32", reason="creates a directory that is named like a drive")
def test_drive_letter_colon_is_not_a_case_selector():
    save_json(Path("C:/sets/x.test.json"), build_eval_set(build_eval_case("a"), build_eval_case("b")))
    assert load_case_ids("C:/sets/x.test.json:b") == ["b"]


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("trips:kyoto,narra", "no case 'narra'. Did you mean 'nara'"),
        ("trips:", "no case id"),
        ("trip", "Did you mean 'trips'"),
        ("bot/trip.evalset.json", "no such file. Did you mean 'trips.evalset.json'"),
        ("bot:kyoto", "not from a directory"),
        ("bot/test_config.json", "is a config"),
    ],
)
def test_invalid_argument_error_names_the_cause(argument, cause):
    with pytest.raises(InputError, match=cause):
        load_suites([argument], agent_dir=Path("bot"))


def test_errors_of_all_files_are_reported_together():
    Path("bot/a.test.json").write_text("{")
    save_json(Path("bot/z.test.json"), build_eval_set(build_eval_case(rubric=["x"])))
    with pytest.raises(InputError, match=r"(?s)a\.test\.json: line 1.*z\.test\.json: .*'rubrics'"):
        load_suites(["bot"])


def test_scoring_without_responses_suggests_eval():
    with pytest.raises(InputError, match="shinsa eval AGENT"):
        load_suites(["bot/trips.evalset.json"], recorded=True)


def test_other_files_are_read_as_tables():
    row = {"id": "r", "prompt": "a", "response": "b"}
    save_json(Path("rows.json"), [row])
    Path("lines.json").write_text(f"{json.dumps(row)}\n{json.dumps(row | {'id': 's'})}\n")
    Path("rows.csv").write_text("id,prompt,response\nr,a,b\nt,a,b\n")
    assert load_case_ids("rows.json", "lines.json", "rows.csv:t", recorded=True) == ["r", "r", "s", "t"]


def test_loading_eval_set_does_not_import_genai():
    code = "import sys, shinsa.formats.sources as s; s.load_suites(['bot']); sys.exit('google.genai' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_every_public_sample_is_read(shared):
    directory = shared / "compat/adk-files"
    with (directory / "SOURCES.tsv").open(encoding="utf-8") as listing:
        rows = list(csv.DictReader(listing, delimiter="\t"))
    assert len(rows) > 40
    for row in rows:
        result = inspect_file(str(directory / row["file"]))
        if row["kind"] == "config":
            assert result.criteria
        else:
            assert len(result[0].cases) == int(row["cases"])
