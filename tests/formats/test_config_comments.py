import pytest

from shinsa.core import InputError
from shinsa.formats.evalset.config import parse_config


@pytest.mark.parametrize("key", ["_comment", "//", "#", "$comment", "comment", "note"])
def test_comments_are_ignored_at_every_level(key):
    def build_config(comment):
        criterion = {"threshold": 0.5, "judge_model_options": {"num_samples": 1} | comment} | comment
        return {"criteria": {"safety_v1": criterion} | comment, "multi_run_config": {"num_runs": 2} | comment} | comment

    assert parse_config(build_config({key: ["two", "lines"]})) == parse_config(build_config({}))


def test_user_data_in_an_option_is_kept():
    options = {"schema": {"_id": "a", "comment": "b"}}
    config = parse_config({"description": "nightly", "_old": {"criteria": {}}, "criteria": {"json_schema": options}})
    assert config.criteria[0].options == options


def test_a_misspelled_key_is_still_rejected():
    with pytest.raises(InputError, match="Did you mean 'criteria'"):
        parse_config({"critera": {"safety_v1": 0.5}})
