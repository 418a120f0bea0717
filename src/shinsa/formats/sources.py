"""Loads suites from command-line arguments: files, directories, eval set ids and `SET:case1,case2`."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shinsa.core import Config, InputError, Message, Session, Suite, join_messages, suggest_name
from shinsa.core.messages import get_error_message
from shinsa.formats.evalset import results as adk_results
from shinsa.formats.evalset.cases import read_session
from shinsa.formats.evalset.config import CONFIG_NAME, is_config, read_config
from shinsa.formats.evalset.sets import SUFFIXES, is_eval_set, read_eval_set
from shinsa.formats.files import create_missing_file_error, redact_url
from shinsa.formats.jsonfile import read_json
from shinsa.formats.readers import DataSource, read_source

_DRIVE = re.compile(r"[A-Za-z]:[\\/]")
_IGNORED_DIRECTORIES = ("node_modules", "site-packages", "__pycache__")


def load_suites(
    arguments: Sequence[str],
    *,
    agent_dir: Path | None = None,
    config: Config | None = None,
    recorded: bool = False,
    initial_session: Path | None = None,
    media_roots: Sequence[Path] = (),
) -> list[Suite]:
    """Reads every source, and raises one InputError with the errors of all of them.

    Without `config`, a results file uses its own criteria, and any other file the `test_config.json` in its directory.
    `recorded` means that no agent will run, so each case must have its answers.
    """
    session = read_session(read_json(initial_session), str(initial_session)) if initial_session else None
    loader = _SuiteLoader(agent_dir, config=config, recorded=recorded, session=session, media_roots=media_roots)
    return loader.load(arguments)


def inspect_file(argument: str, *, media_roots: Sequence[Path] = ()) -> Config | list[Suite]:
    """Reads a config or any source of cases, whether or not they have answers."""
    path = Path(argument)
    if path.is_file() and path.suffix.lower() == ".json" and not path.name.endswith((*SUFFIXES, adk_results.SUFFIX)):
        data = _read_document(path)
        if path.name.endswith("config.json") or _is_config(data):
            return read_config(path)
    return _SuiteLoader(media_roots=media_roots).load([argument])


@dataclass
class _FileSelection:
    source: str
    case_ids: list[str] = field(default_factory=list)
    is_whole_file: bool = False


@dataclass
class _SuiteLoader:
    agent_dir: Path | None = None
    config: Config | None = None
    recorded: bool | None = None
    session: Session | None = None
    media_roots: Sequence[Path] = ()
    _configs_by_path: dict[Path, Config | None] = field(default_factory=dict)

    def load(self, arguments: Sequence[str]) -> list[Suite]:
        errors = []
        suites = []
        selections: dict[str, _FileSelection] = {}
        for argument in map(str, arguments):
            try:
                sources, ids = self._resolve_argument(argument)
            except InputError as error:
                errors.append(get_error_message(error))
                continue
            for source in sources:
                key = source if "://" in source else str(Path(source).resolve())
                selection = selections.setdefault(key, _FileSelection(source))
                selection.source = source
                selection.case_ids += ids or []
                selection.is_whole_file |= ids is None
        for key, selection in selections.items():
            try:
                suites.append(
                    self._load_suite(selection.source, selection.case_ids, is_whole_file=selection.is_whole_file)
                )
                suites[-1].source = redact_url(key)
            except InputError as error:
                errors.append(get_error_message(error))
        if errors or not suites:
            raise InputError(
                join_messages("\n", dict.fromkeys(errors)) or Message("No eval set or data file is named.")
            )
        make_ids_unique(suites)
        return suites

    def _resolve_argument(self, argument: str) -> tuple[list[str], list[str] | None]:
        """Returns the files that an argument names, and the ids of the cases that it selects."""
        if "://" in argument or Path(argument).is_file():
            return [argument], None
        colon = argument.find(":", 2 if _DRIVE.match(argument) else 0)
        name, ids = argument, None
        if colon >= 0 and not Path(argument).is_dir():
            name = argument[:colon]
            ids = [part.strip() for part in argument[colon + 1 :].split(",") if part.strip()]
            if not ids:
                raise InputError(Message(t"{argument}: no case id follows the colon."))
        if not name:
            raise InputError(Message("An eval set's name is empty."))
        path = Path(name).expanduser()
        eval_set_path = self.agent_dir / f"{name}{SUFFIXES[0]}" if self.agent_dir else path
        for file in (path, eval_set_path):
            if file.is_file():
                return [str(file)], ids
        if path.is_dir():
            if ids:
                raise InputError(Message(t"{argument}: cases are selected from one file, not from a directory."))
            return self._find_files(path), None
        if self.agent_dir and not path.suffix and path.name == name:
            known_ids = sorted(file.name.removesuffix(SUFFIXES[0]) for file in self.agent_dir.glob(f"*{SUFFIXES[0]}"))
            raise InputError(
                Message(t"{name}: no such file, nor an eval set in {self.agent_dir}.{suggest_name(name, known_ids)}")
            )
        raise create_missing_file_error(path)

    def _find_files(self, directory: Path) -> list[str]:
        suffixes = (adk_results.SUFFIX,) if self.recorded else SUFFIXES
        files = []
        for root, subdirectories, names in directory.walk():
            subdirectories[:] = [
                name
                for name in subdirectories
                if name not in _IGNORED_DIRECTORIES and (not name.startswith(".") or (self.recorded and name == ".adk"))
            ]
            files += [root / name for name in names if name.endswith(suffixes) and not name.startswith("._")]
        if not files:
            raise InputError(
                Message(t"{directory}: contains no {' or '.join(f'*{suffix}' for suffix in suffixes)} file.")
            )
        return [str(file) for file in sorted(files)]

    def _load_suite(self, source: str, ids: list[str], *, is_whole_file: bool) -> Suite:
        suite = self._read_suite(source)
        if ids:
            known_ids = dict.fromkeys(case.id for case in suite.cases)
            if unknown := [case_id for case_id in ids if case_id not in known_ids]:
                raise InputError(
                    "\n".join(Message(t"{source}: no case {i!r}.{suggest_name(i, known_ids)}") for i in unknown)
                )
            selected = set(ids)
            suite.cases = [case for case in suite.cases if is_whole_file or case.id in selected]
        if self.recorded:
            _check_recorded(suite, source)
        suite.config = self.config or suite.config or self._read_sibling_config(source)
        return suite

    def _read_suite(self, location: str) -> Suite:
        source = DataSource(
            location,
            media_roots=self.media_roots,
            recorded=self.recorded,
            initial_session=self.session,
            has_config=bool(self.config),
            may_be_adk_file=True,
        )
        if isinstance(result := read_source(source), Suite):
            return result
        from shinsa.formats.data import convert_items

        return convert_items(result, source)

    def _read_sibling_config(self, source: str) -> Config | None:
        path = Path(source).parent / CONFIG_NAME
        if path not in self._configs_by_path:
            self._configs_by_path[path] = read_config(path) if "://" not in source and path.exists() else None
        return self._configs_by_path[path]


class AdkFileReader:
    """Reads a local `.json` file as ADK's results or eval set, or else as a table, and parses it only once."""

    def can_read(self, source: DataSource) -> bool:
        is_local = "://" not in source.location
        return source.may_be_adk_file and is_local and Path(source.location).suffix.lower() == ".json"

    def read_cases(self, source: DataSource) -> Suite:
        path = Path(source.location)
        document = _read_document(path)
        if path.name.endswith(adk_results.SUFFIX) or adk_results.is_results(document):
            return _read_results(document, source)
        if is_eval_set(document) or (path.name.endswith(SUFFIXES) and not _is_config(document)):
            return read_eval_set(document, source.location, source.initial_session)
        if _is_config(document):
            raise InputError(
                Message(t"{source.location}: is a config, not an eval set. Pass it with --config_file_path.")
            )

        from shinsa.formats import data  # tables need libraries that ADK's files do not

        if document is None:
            return data.TABLE_READER.read_cases(source)
        for_agent = source.recorded is False
        return data.read_document(document, source.location, media_roots=source.media_roots, for_agent=for_agent)


ADK_FILE_READER = AdkFileReader()


def _read_results(document: Any, source: DataSource) -> Suite:
    path = Path(source.location)
    if source.recorded is False:
        raise InputError(Message(t"{path}: holds results, not an eval set. To score them again, use `shinsa score`."))
    suite = adk_results.read_results(document, str(path))
    if suite.config:
        suite.config.source = str(path.resolve())
        if source.recorded and not source.has_config:
            adk_results.check_trusted(suite.config, path)
    return suite


def _read_document(path: Path) -> Any:
    """Returns None for JSON Lines under the name `.json`, as exporters of tables and traces write it."""
    try:
        return read_json(path)
    except InputError as error:
        if "Extra data" in str(error) and not path.name.endswith((*SUFFIXES, adk_results.SUFFIX)):
            return None
        raise


def _is_config(document: Any) -> bool:
    """A single row may have a column named `criteria`."""
    return is_config(document) and not document.keys() & {"prompt", "response", "messages", "eval_cases"}


def _check_recorded(suite: Suite, source: str) -> None:
    unanswered = [
        case.id
        for case in suite.cases
        if not (case.error or case.fault or any(turn.response is not None for turn in case.turns))
    ]
    if unanswered:
        summary = Message(
            t"{len(unanswered)} of {len(suite.cases)} cases have no response to score, such as {unanswered[0]!r}"
        )
        raise InputError(Message(t"{source}: {summary}. To run an agent on them, use `shinsa eval AGENT {source}`."))


def make_ids_unique(suites: list[Suite]) -> None:
    """Appends the distinguishing part of the path to duplicate suite ids. Copied eval sets often keep their id."""
    counts = Counter(suite.id for suite in suites)
    duplicates = [(suite, Path(suite.source or "").parts) for suite in suites if counts[suite.id] > 1]
    levels = zip(*(parts for _, parts in duplicates), strict=False)
    common_depth = next((depth for depth, names in enumerate(levels) if len(set(names)) > 1), 0)
    for suite, parts in duplicates:
        suite.id += f" ({'/'.join(parts[common_depth:])})"
