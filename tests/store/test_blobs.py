import os
import pickle

import pytest

import shinsa
from shinsa.core import Case, InputError, Media, Turn
from shinsa.store import Store
from shinsa.store.errors import StoreError

CONTENT = b"not really a video" * 100_000


def list_files(directory):
    return [path for path in directory.rglob("*") if path.is_file()]


def evaluate_media(media):
    return shinsa.evaluate([Case("c", [Turn("Look", [media], references=["a"], response="a")])], ["exact_match"])


@pytest.fixture(params=["file", "memory"])
def remote_media(request, postgres, tmp_path):
    """A stored run's media, loaded on a second machine with an empty SHINSA_HOME."""
    os.environ["SHINSA_BLOB_URL"] = f"{request.param}://{tmp_path}/bucket/"
    run = evaluate_media(Media.from_bytes(CONTENT, "video/mp4"))
    os.environ["SHINSA_HOME"] = str(tmp_path / "second")
    return shinsa.load_run(run.id).cases[0].case.turns[0].media[0]


def test_remote_media_is_fetched_on_first_use(remote_media, tmp_path):
    assert list_files(tmp_path / "second" / "blobs") == []
    with pickle.loads(pickle.dumps(remote_media)).open() as stream:
        assert stream.read() == CONTENT == remote_media.read() and remote_media.size == len(CONTENT)
    with Store() as store:
        assert list_files(tmp_path / "second" / "blobs") == [store.fetch_blob(remote_media.digest)]
        assert not store.fetch_blob("0" * 64).exists()


def test_corrupt_blob_is_neither_used_nor_cached(remote_media, tmp_path):
    import fsspec

    with fsspec.open(f"{os.environ['SHINSA_BLOB_URL']}{remote_media.digest[:2]}/{remote_media.digest}", "wb") as file:
        file.write(CONTENT[:-1])
    with pytest.raises(StoreError, match=r"SHINSA_BLOB_URL: .* is damaged"):
        remote_media.open()
    assert list_files(tmp_path / "second" / "blobs") == []


def test_modified_file_is_not_stored_under_old_hash(home, tmp_path):
    (path := tmp_path / "photo.png").write_bytes(b"before")
    media = Media.from_file(path, "image/png")
    path.write_bytes(b"after")
    with pytest.raises(StoreError, match=r"photo\.png has changed"):
        evaluate_media(media)
    assert list_files(home / "blobs") == []


def test_unknown_url_scheme_is_rejected_without_leaking_secret():
    os.environ["SHINSA_BLOB_URL"] = "nosuch://key:hunter2@bucket/blobs"
    with pytest.raises(InputError, match=r"SHINSA_BLOB_URL: .*nosuch") as caught:
        Store()
    assert "hunter2" not in str(caught.value)
