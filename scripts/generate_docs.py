"""Writes the site's Markdown source: a copy of docs/, and reference pages generated from the code.

scripts/docs calls it. It replaces the `docs_dir` that zensical.toml names.
"""

import html
import inspect
import json
import re
import shutil
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_args

import click
import griffe
from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

import shinsa
from shinsa import aio, extend, metrics
from shinsa.cli import main
from shinsa.metrics.base import JudgedMetric, Metric, OptionalJudgeMetric
from shinsa.metrics.registry import BUILTIN_METRICS, METRICS
from shinsa.plugins import Registry

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
PACKAGE = griffe.load("shinsa", search_paths=[ROOT / "src"])
RELATIVE_LINK = re.compile(r"\[([^]]+)\]\((\.\./[^)#]*)[^)]*\)")


def copy_pages(output_directory: Path) -> None:
    """Copies docs/. A link to a repository file outside docs/ becomes its text, because the site lacks that file."""
    shutil.copytree(DOCS, output_directory)
    for page in DOCS.rglob("*.md"):
        text = page.read_text(encoding="utf-8")
        for link in RELATIVE_LINK.finditer(text):
            if not (page.parent / link[2]).resolve().is_relative_to(DOCS):
                text = text.replace(link[0], link[1])
        (output_directory / page.relative_to(DOCS)).write_text(text, encoding="utf-8")


def escape_text(text: str) -> str:
    """Escapes HTML, `*` and `[` outside code spans, so that help such as `*.jsonl` is displayed literally."""
    parts = re.split(r"(`[^`]*`)", text)
    parts[::2] = [re.sub(r"[*[]", r"\\\g<0>", html.escape(part, quote=False)) for part in parts[::2]]
    return "".join(parts)


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(' '.join(cell.split()) for cell in line)} |" for line in lines)


def render_command(command: click.Command, context: click.Context) -> Iterator[str]:
    """Yields the Markdown blocks for `command` and its subcommands."""
    yield f"## {context.command_path}"
    yield f"```text\n{context.command_path} {' '.join(command.collect_usage_pieces(context))}\n```"
    for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
        # Click does not rewrap a paragraph that starts with \b.
        yield f"```text{paragraph[1:]}\n```" if paragraph.startswith("\b") else escape_text(paragraph)
    options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
    if records := [record for option in options if (record := option.get_help_record(context))]:
        rows = [(f"`{flag}`", escape_text(description).replace("|", r"\|")) for flag, description in records]
        yield format_table(["Flag", "Meaning"], rows)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            if (subcommand := command.get_command(context, name)) and not subcommand.hidden:
                yield from render_command(subcommand, click.Context(subcommand, parent=context, info_name=name))


def render_cli_page() -> Iterator[str]:
    yield "# Command line"
    yield "Generated from the code. `shinsa COMMAND --help` prints the same text."
    yield from render_command(main, click.Context(main, info_name="shinsa"))


def get_field_docstring(model: type[BaseModel], name: str) -> str:
    """Returns the docstring of the field `name`, from the nearest class that has one."""
    for base in model.__mro__:
        if base.__module__.startswith("shinsa."):
            definition = PACKAGE.modules_collection[f"{base.__module__}.{base.__name__}"]
            if (member := definition.members.get(name)) and member.docstring:
                return str(member.docstring.value)
    return model.model_fields[name].description or ""


def format_schema(schema: dict[str, Any]) -> str:
    """Formats a JSON Schema as a short type, such as `list of string or null`."""
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if "anyOf" in schema:
        return " or ".join(map(format_schema, schema["anyOf"]))
    if "enum" in schema:
        return " or ".join(f"`{json.dumps(value)}`" for value in schema["enum"])
    if "items" in schema:
        return f"list of {format_schema(schema['items'])}"
    return str(schema.get("type", "any"))


def render_options(model: type[BaseModel]) -> str:
    items = []
    for name, field in model.model_fields.items():
        default = "required"
        if not field.is_required():
            value = to_jsonable_python(field.get_default(call_default_factory=True), fallback=str)
            default = "optional" if isinstance(value, dict) else f"default `{json.dumps(value, ensure_ascii=False)}`"
        type_name = format_schema(TypeAdapter(field.annotation).json_schema())
        if metrics.JudgeOptions in (field.annotation, *get_args(field.annotation)):
            type_name = "[JudgeOptions](#judgeoptions)"
        description = " ".join(escape_text(get_field_docstring(model, name)).split())
        items.append(f"- **`{name}`** ({type_name}; {default}). {description}")
    return "\n".join(items)


def describe_judge_use(metric_class: type[Metric]) -> str:
    if issubclass(metric_class, OptionalJudgeMetric):
        return "optional"
    return "required" if issubclass(metric_class, JudgedMetric) else "none"


def render_metrics_page() -> Iterator[str]:
    classes = {name: METRICS.get_plugin(name) for name in sorted(BUILTIN_METRICS)}
    yield "# Metrics and their options"
    yield (
        "Generated from the code. Select a metric with `--metric NAME[=THRESHOLD]`, set its options under `criteria` "
        "in a config, or pass them to its class in Python."
    )
    rows = [
        (
            f"[`{name}`](#{name})",
            describe_judge_use(metric_class),
            escape_text(metric_class.model_construct().description),
        )
        for name, metric_class in classes.items()
    ]
    yield format_table(["Metric", "Judge", "Description"], rows)
    for name, model in (classes | {"Judged": metrics.Judged, "JudgeOptions": metrics.JudgeOptions}).items():
        yield f"## {name}"
        yield escape_text(inspect.cleandoc(model.__doc__ or "").partition("Args:")[0].strip())
        direction = " Lower is better." if getattr(model, "lower_is_better", False) else ""
        yield f"In Python: `shinsa.metrics.{model.__name__}`.{direction}"
        yield render_options(model)


def get_definition_path(value: Any) -> str:
    """Returns the dotted path of the definition that has the signature and docstring of `value`."""
    definition = inspect.unwrap(value)
    return f"{definition.__module__}.{definition.__qualname__}"


def render_object(heading: str, value: Any) -> str:
    """Returns the mkdocstrings directive that documents `value` under `heading`."""
    options = json.dumps({"heading": heading, "toc_label": heading})
    return f"::: {get_definition_path(value)}\n    options: {options}"


def list_exports(module: Any) -> dict[str, Any]:
    """Returns the public functions and classes of `module` by name, functions first."""
    members = {name: getattr(module, name) for name in dir(module)}
    exports = [(name, value) for name, value in members.items() if callable(value) and not name.startswith("_")]
    return dict(sorted(exports, key=lambda export: (inspect.isclass(export[1]), export[0])))


def list_result_classes(exports: dict[str, Any]) -> list[type]:
    """Returns the public classes of `shinsa.api` that an export or its methods return, but that are not exported."""
    annotations = []
    for value in exports.values():
        definition = PACKAGE.modules_collection[get_definition_path(value)]
        functions = definition.members.values() if definition.is_class else [definition]
        annotations += [function.returns for function in functions if function.is_function]
    paths = {annotation.canonical_path for annotation in annotations if isinstance(annotation, griffe.ExprName)}
    classes = [resolve_name(path) for path in sorted(paths) if path.startswith("shinsa.api.")]
    return [result_class for result_class in filter(inspect.isclass, classes) if result_class not in exports.values()]


def render_python_page() -> Iterator[str]:
    exports = list_exports(shinsa)
    coroutine_names = [name for name, value in list_exports(aio).items() if inspect.iscoroutinefunction(value)]
    yield "# Python API"
    yield "Generated from the code. For examples, see [Use Shinsa from Python](../guides/python.md)."
    yield "## shinsa.aio"
    yield "Each of these operations is also a coroutine in `shinsa.aio`, with the same name and arguments:"
    yield ", ".join(f"`{name}`" for name in coroutine_names) + "."
    yield render_object("shinsa.aio.open_resources", aio.open_resources)
    for name, value in exports.items():
        yield render_object(f"shinsa.{name}", value)
    for result_class in list_result_classes(exports):
        yield render_object(result_class.__name__, result_class)
    yield render_object("shinsa.adk.AgentEvaluator", shinsa.adk.AgentEvaluator)


def render_plugin_page() -> Iterator[str]:
    yield "# Plugin API"
    yield "Generated from the code. For examples, see [Write a plugin](../extending.md)."
    registry_names = [name for name in extend.__all__ if isinstance(getattr(extend, name), Registry)]
    yield f"{', '.join(f'`{name}`' for name in registry_names)} are instances of `Registry`."
    yield render_object("Registry", Registry)
    exports = list_exports(shinsa)
    for name, value in list_exports(extend).items():
        if name in exports:
            yield f"## shinsa.extend.{name}"
            yield f"The same as [`shinsa.{name}`][{get_definition_path(value)}]."
        else:
            yield render_object(f"shinsa.extend.{name}", value)


def write_source(output_directory: Path) -> None:
    shutil.rmtree(output_directory, ignore_errors=True)
    copy_pages(output_directory)
    (output_directory.parent / ".gitignore").write_text("*\n", encoding="utf-8")
    (output_directory / "reference").mkdir()
    pages = {
        "cli": render_cli_page(),
        "metrics": render_metrics_page(),
        "python": render_python_page(),
        "plugins": render_plugin_page(),
    }
    for name, blocks in pages.items():
        (output_directory / "reference" / f"{name}.md").write_text("\n\n".join(blocks) + "\n", encoding="utf-8")


if __name__ == "__main__":
    config = tomllib.loads((ROOT / "zensical.toml").read_text(encoding="utf-8"))
    write_source(ROOT / config["project"]["docs_dir"])
