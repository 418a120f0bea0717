"""ADK's `--eval_storage_uri`: reads eval sets by id, and stores results."""

from collections.abc import Sequence
from pathlib import Path

from shinsa.api.run import Run
from shinsa.core import InputError, describe_error
from shinsa.formats.evalset.sets import SUFFIXES


class EvalStorage:
    """ADK's eval storage. A `file://` URI has the layout of an agents directory, any other that of ADK's buckets."""

    def __init__(self, uri: str, app_name: str) -> None:
        from fsspec.core import url_to_fs

        if "://" not in uri:
            raise InputError(f"--eval-storage-uri must be gs://BUCKET or file://PATH; got {uri!r}.")
        try:
            self._file_system, root = url_to_fs(uri)
        except (ImportError, ValueError) as error:
            raise InputError(f"--eval-storage-uri {uri}: {describe_error(error)}") from None
        self._uri = uri
        is_local = uri.startswith("file://")
        self._sets_path = f"{root}/{app_name}" if is_local else f"{root}/{app_name}/evals/eval_sets"
        self._history_path = f"{root}/{app_name}/{'.adk' if is_local else 'evals'}/eval_history"

    def download_sets(self, arguments: Sequence[str], directory: Path) -> None:
        """Copies the eval sets that `arguments` name by id into `directory`."""
        for name in (argument.partition(":")[0] for argument in arguments):
            if Path(name).name == name and not Path(name).exists():
                try:
                    content = self._file_system.cat_file(f"{self._sets_path}/{name}{SUFFIXES[0]}")
                except Exception as error:  # Each file system raises its own exception types.
                    raise InputError(
                        f"Cannot read the eval set {name!r} from {self._uri}: {describe_error(error)}"
                    ) from None
                (directory / f"{name}{SUFFIXES[0]}").write_bytes(content)

    def upload_results(self, run: Run) -> None:
        try:
            self._file_system.makedirs(self._history_path, exist_ok=True)
            for name, content in run.adk_result_files().items():
                self._file_system.pipe_file(f"{self._history_path}/{name}", content)
        except Exception as error:
            raise InputError(
                f"Cannot write the results of run {run.id} to {self._uri}: {describe_error(error)}"
            ) from None
