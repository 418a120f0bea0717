"""Finds the modules, paths and environment variables that source code names, without running it."""

import ast
import glob
import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass, field

MODULE_FILE = "\0"
"""Stands for `__file__` at the start of a path pattern."""
_MAX_PATH_CHARS = 300
_MAX_DEPTH = 30
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9_]{2,}")
_FORMAT_FIELD = re.compile(r"\{\w*\}|%[sd]")
_SQLITE_PREFIX = re.compile(r"^sqlite(\+\w+)?:///")
_CONFIG_REFERENCE = re.compile(r"^[\s-]*(config_path|name|code|agent_class):\s*[\"']?([^\s\"'#]+)", re.MULTILINE)
_PATH_FUNCTIONS = {
    *("Path", "PurePath", "PosixPath", "join", "joinpath", "glob", "iglob"),
    *("abspath", "realpath", "normpath", "resolve", "absolute", "expanduser", "listdir", "scandir", "walk"),
}
_PATH_METHODS = {"joinpath", "glob", "rglob", "with_name", "resolve", "absolute", "expanduser"}
_PATH_MODULES = {"os", "os.path", "path", "osp", "glob", "pathlib"}
_EXISTENCE_CHECKS = {"exists", "is_file", "isfile", "is_dir", "isdir", "FileNotFoundError", "OSError"}
_WRITE_METHODS = {"write_text", "write_bytes", "touch"}
_WRITE_FUNCTIONS = {
    *("basicConfig", "FileHandler", "RotatingFileHandler", "TimedRotatingFileHandler", "WatchedFileHandler"),
    *("to_csv", "to_excel", "to_json", "to_parquet", "savefig"),
}
_SDK_KEY_VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY"}


@dataclass(frozen=True)
class PathReference:
    """A glob pattern in which `*` stands for each part that is computed at run time."""

    pattern: str
    line: int
    may_be_directory: bool = False
    """False for a plain string, because a word such as "data" is usually not a path."""
    is_optional: bool = False
    """True for a variable's value that this module only writes to. Another module may read it."""


@dataclass
class CodeReferences:
    """What one module or agent config names."""

    modules: list[str] = field(default_factory=list)
    """Dotted names, with leading dots if relative. The last part may be an attribute."""
    paths: list[PathReference] = field(default_factory=list)
    output_directories: list[PathReference] = field(default_factory=list)
    """The directories in which it writes files."""
    variable_names: set[str] = field(default_factory=set)
    conditional_names: set[str] = field(default_factory=set)
    """The `variable_names` that are read only inside a branch of an `if` or `match` statement."""
    constant_names: set[str] = field(default_factory=set)
    """Upper-case strings, which may reach a lookup whose variable name is computed."""
    has_computed_variable: bool = False
    has_computed_import: bool = False
    checks_existence: bool = False
    """Whether the module tests for missing files, so that the files that it names may be optional."""


def scan_config(text: str) -> CodeReferences:
    """Scans an ADK agent config."""
    references = CodeReferences()
    for key, value in _CONFIG_REFERENCE.findall(text):
        if key == "config_path":
            references.paths.append(PathReference(f"{MODULE_FILE}/../{glob.escape(value)}", 0))
        elif "." in value:
            references.modules.append(value)
    return references


def scan_code(source: str | bytes) -> CodeReferences:
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError, RecursionError:
        # If the agent imports this module, the instance reports the error with its location.
        return CodeReferences()
    nodes = list(ast.walk(tree))
    path_reader = _PathReader(nodes)
    references = CodeReferences(
        paths=path_reader.list_paths(), output_directories=path_reader.list_output_directories()
    )
    branch_nodes: set[ast.AST] = set()
    in_branches = CodeReferences()
    for node in nodes:
        _add_imports(references, node)
        _add_variables(in_branches if node in branch_nodes else references, node)
        references.checks_existence |= _get_name(node) in _EXISTENCE_CHECKS
        if node in branch_nodes or isinstance(node, ast.match_case):
            branch_nodes.update(ast.iter_child_nodes(node))
        elif isinstance(node, ast.If):
            branch_nodes.update([*node.body, *node.orelse])
    references.conditional_names = in_branches.variable_names - references.variable_names
    references.variable_names |= in_branches.variable_names
    references.constant_names |= in_branches.constant_names
    references.has_computed_variable |= in_branches.has_computed_variable
    if not any(isinstance(node, ast.keyword) and node.arg == "api_key" for node in nodes):
        packages = {module.partition(".")[0] for module in references.modules}
        references.variable_names.update(name for package, name in _SDK_KEY_VARIABLES.items() if package in packages)
    return references


def _get_name(node: ast.AST) -> str:
    """Returns `name` for `name` and for `owner.name`."""
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else ""


def _get_string(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _add_imports(references: CodeReferences, node: ast.AST) -> None:
    match node:
        case ast.Import():
            references.modules += [alias.name for alias in node.names]
        case ast.ImportFrom():
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            references.modules += [prefix + alias.name for alias in node.names]
        case ast.Call(args=[ast.JoinedStr(values=[ast.Constant(value=str(prefix)), *_]), *_]) if _is_import_call(node):
            references.has_computed_import = True
            references.modules.append(f"{prefix.rpartition('.')[0]}.*")
        case ast.Call(args=[argument, *_]) if _is_import_call(node):
            references.has_computed_import |= _get_string(argument) is None
            references.modules += filter(None, [_get_string(argument)])


def _is_import_call(node: ast.Call) -> bool:
    return _get_name(node.func) in ("import_module", "__import__", "resolve_name")


def _add_variables(references: CodeReferences, node: ast.AST) -> None:
    key: ast.AST
    match node:
        case ast.Constant(value=str(text)) if _VARIABLE_NAME.fullmatch(text):
            references.constant_names.add(text)
            return
        case ast.ClassDef() if "BaseSettings" in map(_get_name, node.bases):
            prefix = next(iter(re.findall(r"env_prefix'?\s*[=:]\s*'(\w+)'", ast.unparse(node))), "")
            names = (_get_name(item.target) for item in node.body if isinstance(item, ast.AnnAssign))
            references.variable_names.update(f"{prefix}{name}".upper() for name in names)
            return
        case ast.Call(args=[key, *_]) if _get_name(node.func) == "getenv":
            pass
        case (
            ast.Call(func=ast.Attribute(value=owner, attr="get" | "pop" | "setdefault"), args=[key, *_])
            | ast.Subscript(value=owner, slice=key, ctx=ast.Load())
            | ast.Compare(left=key, ops=[ast.In() | ast.NotIn()], comparators=[owner])
        ) if _get_name(owner) == "environ":
            pass
        case _:
            return
    if name := _get_string(key):
        references.variable_names.add(name)
    else:
        references.has_computed_variable = True


class _PathReader:
    """Evaluates the path expressions of one module to glob patterns."""

    def __init__(self, nodes: list[ast.AST]) -> None:
        """`nodes` lists each parent before its children."""
        self._nodes = nodes
        self._values = {
            target.id: node.value
            for node in nodes
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
            for target in (node.targets if isinstance(node, ast.Assign) else [node.target])
            if isinstance(target, ast.Name)
        }
        self._patterns_by_name = {"__file__": MODULE_FILE}
        self._operands: set[ast.AST] = set()
        self._output_patterns = [self._evaluate(path, 0) for path in map(_get_output_path, nodes) if path]
        self._optional_nodes = self._find_write_only_values()

    def list_output_directories(self) -> list[PathReference]:
        return [PathReference(posixpath.dirname(path), 0, True) for path in self._output_patterns if "/" in path]

    def _find_write_only_values(self) -> set[ast.AST]:
        """Returns the nodes of the values of variables that are used only to write files and create directories."""
        created = (node for path in map(_get_created_directory, self._nodes) if path for node in ast.walk(path))
        write_nodes, directory_nodes = set(self._operands), set(created)
        uses = defaultdict(set)
        for node in self._nodes:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                uses[node.id].add(node)
        # A variable is normally assigned after the variables that its value uses.
        for name, value in reversed(self._values.items()):
            if uses[name] & write_nodes and uses[name] - directory_nodes <= write_nodes:
                write_nodes.update(ast.walk(value))
        return write_nodes | directory_nodes

    def list_paths(self) -> list[PathReference]:
        paths = []
        for node in self._nodes:
            if node in self._operands or isinstance(node, ast.Name) or not isinstance(node, ast.expr):
                continue
            pattern = self._evaluate(node, 0, is_operand=False)
            if pattern.strip("*/.") and len(pattern) < _MAX_PATH_CHARS and "\n" not in pattern:
                is_text = isinstance(node, ast.Constant | ast.JoinedStr) or isinstance(getattr(node, "op", 0), ast.Add)
                paths.append(
                    PathReference(pattern, node.lineno, not is_text or "/" in pattern, node in self._optional_nodes)
                )
        return paths

    def _evaluate(self, node: ast.AST, depth: int, is_operand: bool = True) -> str:
        """Marks the operands of `node` as read, unless they belong to a variable's value."""

        def evaluate(operand: ast.AST) -> str:
            return self._evaluate(operand, depth + (1 if depth >= 0 else -1))

        if is_operand and depth >= 0:
            self._operands.add(node)
        if abs(depth) > _MAX_DEPTH:
            return "*"
        match node:
            case ast.Constant(value=str(text)):
                text = _SQLITE_PREFIX.sub("", text[:_MAX_PATH_CHARS]).replace(MODULE_FILE, "")
                return _FORMAT_FIELD.sub("*", text).replace("[", "[[]")
            case ast.Name(id=name):
                if name not in self._patterns_by_name and name in self._values:
                    self._patterns_by_name[name] = "*"  # A value may refer to its own name.
                    self._patterns_by_name[name] = self._evaluate(self._values[name], -abs(depth) - 1)[:_MAX_PATH_CHARS]
                return self._patterns_by_name.get(name, "*")
            case ast.FormattedValue(value=value):
                return evaluate(value)
            case ast.JoinedStr():
                return "".join(map(evaluate, node.values))
            case ast.BinOp(op=ast.Div() | ast.Add()):
                return ("/" if isinstance(node.op, ast.Div) else "").join(map(evaluate, (node.left, node.right)))
            case ast.Attribute(attr="parent"):
                return f"{evaluate(node.value)}/.."
            case ast.Subscript(value=ast.Attribute(value=path, attr="parents"), slice=ast.Constant(value=int(index))):
                return evaluate(path) + "/.." * min(index + 1, _MAX_DEPTH)
            case ast.Call(func=function, args=arguments):
                name = _get_name(function)
                owner = function.value if isinstance(function, ast.Attribute) else None
                is_method = owner is not None and _get_name(owner) not in _PATH_MODULES - {"path"}
                if name in ("cwd", "getcwd", "home"):
                    return "~" if name == "home" else "."
                if name in ("Path", "listdir", "scandir") and not arguments:
                    return "."
                if owner is not None and is_method and name in _PATH_METHODS:
                    separator = {"with_name": [".."], "rglob": ["**"]}.get(name, [])
                    return "/".join([evaluate(owner), *separator, *map(evaluate, arguments)])
                if arguments and (owner is None or _get_name(owner) in _PATH_MODULES):
                    if name == "open" and not _get_output_path(node):
                        return evaluate(arguments[0])
                    if name in ("glob", "iglob") and (_get_string(arguments[0]) or "").startswith("*"):
                        return f"./{evaluate(arguments[0])}"  # A leading wildcard would mean an unknown directory.
                    if name == "dirname":
                        return f"{evaluate(arguments[0])}/.."
                    if name in _PATH_FUNCTIONS:
                        return "/".join(map(evaluate, arguments))
        return "*"


def _get_output_path(node: ast.AST) -> ast.expr | None:
    """Returns the path expression of a call that writes a file without reading it."""
    if not isinstance(node, ast.Call):
        return None
    name, keywords = _get_name(node.func), {keyword.arg: keyword.value for keyword in node.keywords}
    if name in _WRITE_FUNCTIONS:
        return next(iter(node.args), keywords.get("filename"))
    arguments = [node.func.value, *node.args] if isinstance(node.func, ast.Attribute) else node.args
    mode = _get_string(arguments[1] if len(arguments) > 1 else keywords.get("mode")) or ""
    is_output = name in _WRITE_METHODS or (name == "open" and re.fullmatch(r"[wax][bt]?", mode))
    return arguments[0] if is_output and arguments else None


def _get_created_directory(node: ast.AST) -> ast.expr | None:
    match node:
        case ast.Call(args=[path, *_]) if _get_name(node.func) in ("makedirs", "mkdir"):
            return path
        case ast.Call(func=ast.Attribute(value=path, attr="mkdir")):
            return path
    return None
