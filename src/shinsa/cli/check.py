"""`shinsa check`."""

from collections.abc import Sequence
from pathlib import Path

import click

from shinsa.api.validation import check_config, check_suite
from shinsa.cli.common.flags import file_flag, media_flag
from shinsa.cli.common.output import print_message
from shinsa.core import Config, InputError, to_json
from shinsa.formats.sources import inspect_file
from shinsa.report.files import write_file


@click.command("check")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@file_flag("json", "the number of cases, and any errors")
@media_flag
def check_command(files: Sequence[str], json: Path | None, allow_media: Sequence[Path]) -> None:
    """Validate eval sets, configs, results and data. It calls no agent or model, and runs none of your code."""
    case_count = 0
    errors = []
    for file in files:
        try:
            content = inspect_file(file, media_roots=allow_media)
            if isinstance(content, Config):
                check_config(content)
                lines = [f"{file}: a config with {len(content.criteria or ())} of its own criteria"]
            else:
                lines = [line for suite in content for line in check_suite(suite)]
                case_count += sum(len({case.id for case in suite.cases}) for suite in content)
        except InputError as error:
            errors.append(str(error))
        else:
            for line in lines:
                print_message(line, result=json != Path("/dev/stdout"))
    if json:
        write_file(json, [to_json({"cases": case_count} | ({"errors": errors} if errors else {})).encode(), b"\n"])
    if errors:
        raise InputError("\n".join(errors))
