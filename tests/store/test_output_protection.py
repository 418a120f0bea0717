"""A report never replaces a file of the store."""

import pytest

import shinsa
from shinsa.core import InputError
from shinsa.store.home import get_home_directory

ROWS = [{"prompt": "q", "response": "a", "reference": "a"}]


@pytest.mark.parametrize("name", ["shinsa.db", "shinsa.db-wal", "token", "blobs/3f/report.json"])
def test_store_file_is_refused_as_an_output(tmp_path, name):
    run = shinsa.evaluate(ROWS, ["exact_match"])
    (tmp_path / "link").symlink_to(get_home_directory())
    for directory in (get_home_directory(), tmp_path / "link"):
        with pytest.raises(InputError, match="belongs to the store"):
            run.save(json=directory / name)
    assert shinsa.load_run(run.id).passed


def test_other_file_in_the_home_directory_is_a_valid_output():
    shinsa.evaluate(ROWS, ["exact_match"]).save(json=get_home_directory() / "report.json")
    assert (get_home_directory() / "report.json").is_file()
