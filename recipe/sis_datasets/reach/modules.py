"""The source files of the user's own modules, read without running them."""

from __future__ import annotations
import __future__

import ast
import importlib.util
import os
import site
import sys
import sysconfig
import warnings
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType
from typing import Any

from ..describe import code_text, digest
from .uses import Uses, nested, uses_of

_FRAMEWORKS = ("sis_datasets", "sisyphus")  # often run from a checkout
MAIN = "__main__"
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_NO_EFFECT = ("annotation", "returns", "type_comment", "kind", "ctx")
_CHANGING = {"append", "extend", "insert", "add", "update", "setdefault", "pop", "popitem", "remove", "clear"}


@cache
def _libraries() -> tuple[str, ...]:
    folders = [*map(sysconfig.get_path, ("stdlib", "platstdlib")), *site.getsitepackages(), site.getusersitepackages()]
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)


@cache
def is_own(module: str, file: str | None) -> bool:
    """Whatever is not installed is the user's, and so is what was typed into an interpreter."""
    top = module.removeprefix("recipe.").partition(".")[0]
    if top in _FRAMEWORKS or not file:
        return top not in (*_FRAMEWORKS, *sys.stdlib_module_names) or top == "__main__"
    path = os.path.realpath(file)
    return not path.startswith(_libraries()) and not {"site-packages", "dist-packages"} & set(Path(path).parts)


def syntax(nodes: Sequence[ast.AST]) -> str:
    """A digest without comments, docstrings, annotations and layout. It is the same in every version of Python."""
    return digest(repr(_tree(list(nodes))).encode())


def _tree(node: Any) -> Any:
    if isinstance(node, list):
        return [_tree(each) for each in node if not (isinstance(each, ast.Expr) and type(each.value) is ast.Constant)]
    if isinstance(node, ast.Constant):
        return hex(node.value) if type(node.value) is int else ascii(node.value)
    if isinstance(node, ast.JoinedStr):  # some versions put empty texts between the fields
        return ["f", *(_tree(part) for part in node.values if getattr(part, "value", None) != "")]
    if not isinstance(node, ast.AST):
        return node
    fields = ((name, value) for name, value in ast.iter_fields(node) if name not in _NO_EFFECT)
    return [type(node).__name__, *([name, _tree(value)] for name, value in fields if value not in (None, []))]


def _root(node: ast.AST, attribute: bool = False) -> str | None:
    """The ``name`` in ``name.a[b].c``, or with `attribute` the ``a``."""
    outer = None
    while isinstance(node, ast.Attribute | ast.Subscript):
        outer, node = getattr(node, "attr", None), node.value
    return (outer if attribute else node.id) if isinstance(node, ast.Name) else None


def written_by(node: ast.AST, *, attributes: bool = False) -> set[str]:
    """The outer names whose values a function changes, or else the attributes."""
    names: set[str | None] = set()
    for inner in ast.walk(node):
        if isinstance(inner, ast.Global | ast.Nonlocal) and not attributes:
            names.update(inner.names)
        elif isinstance(inner, ast.Attribute | ast.Subscript) and not isinstance(inner.ctx, ast.Load):
            names.add(_root(inner, attributes))
        elif isinstance(inner, ast.Call) and isinstance(inner.func, ast.Attribute) and inner.func.attr in _CHANGING:
            names.add(_root(inner.func.value, attributes))
    return set(filter(None, names))


def _bound_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _DEFINITIONS):
        decorators = (each.func if isinstance(each, ast.Call) else each for each in statement.decorator_list)
        registries = (_root(each) for each in decorators if isinstance(each, ast.Attribute) and "regist" in each.attr)
        return {statement.name, *filter(None, registries)}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
    inner = list(ast.walk(statement))
    counters = {name for node in inner if isinstance(node, ast.comprehension) for name in ast.walk(node.target)}
    names = {n.id for n in inner if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store) and n not in counters}
    called = statement.value.func if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call) else None
    return names | written_by(statement) | {isinstance(called, ast.Attribute) and _root(called) or ""}


def _flattened(
    body: Sequence[ast.AST], guards: list[ast.stmt], is_main: bool
) -> Iterator[tuple[ast.stmt, list[ast.stmt]]]:
    """The statements at a module's top level, each with the conditions and contexts around it."""
    for node in body:
        if isinstance(node, ast.If):
            runs = is_main or ast.unparse(node.test) != "__name__ == '__main__'"
            yield from _flattened([*node.body * runs, *node.orelse], [*guards, ast.Assert(node.test, None)], is_main)
        elif isinstance(node, ast.With):
            yield from _flattened(node.body, [*guards, ast.With(node.items, [ast.Pass()], None)], is_main)
        elif isinstance(node, ast.Try):
            yield from _flattened([*node.body, *node.handlers, *node.orelse, *node.finalbody], guards, is_main)
        elif isinstance(node, ast.ExceptHandler):
            yield from _flattened(node.body, guards, is_main)
        elif isinstance(node, ast.stmt):
            yield node, guards


def _compiled(body: list[ast.stmt], flags: int = 0) -> CodeType:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the import has given them
        return compile(ast.fix_missing_locations(ast.Module(body, [])), "", "exec", flags, dont_inherit=True)


class Module:
    def __init__(self, file: str, text: bytes, is_main: bool) -> None:
        self.file, self.is_main = file, is_main
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._tree = ast.parse(text)
        self._uses: dict[str, Uses] = {}

    @cached_property
    def statements(self) -> dict[str, list[ast.stmt]]:
        """By name, those that make or change its value. Of an import, only the part that gives this name."""
        found: dict[str, list[ast.stmt]] = {}
        for statement, guards in _flattened(self._tree.body, [], self.is_main):
            for name in _bound_by(statement):
                found.setdefault(name, []).extend([*guards, _narrowed(statement, name)])
        return found

    def is_value(self, name: str) -> bool:
        return any(isinstance(statement, ast.Assign | ast.AnnAssign) for statement in self.statements.get(name, ()))

    def digest_of(self, name: str) -> str:
        return syntax(self.statements.get(name, []))

    def uses(self, name: str) -> Uses:
        if name not in self._uses:
            self._uses[name] = uses_of(_compiled(self.statements.get(name, []), __future__.annotations.compiler_flag))
        return self._uses[name]

    @cached_property
    def _lines(self) -> dict[tuple[str, str], list[int]]:
        lines: dict[tuple[str, str], list[int]] = {}
        for code in nested(_compiled(self._tree.body)):
            lines.setdefault((code.co_name, code_text(code)), []).append(code.co_firstlineno)
        return lines

    @cached_property
    def _functions(self) -> dict[tuple[str, int], list[ast.AST]]:
        functions: dict[tuple[str, int], list[ast.AST]] = {}
        for node in ast.walk(self._tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
                first = min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
                functions.setdefault((getattr(node, "name", "<lambda>"), first), []).append(node)
        return functions

    def source_of(self, code: CodeType) -> list[ast.AST]:
        """Empty if the file no longer holds what was imported. Several for the lambdas of one line."""
        lines = self._lines.get((code.co_name, code_text(code)), [])
        line = min(lines, key=lambda line: abs(line - code.co_firstlineno), default=0)
        return self._functions.get((code.co_name, line), [])


def _narrowed(statement: ast.stmt, name: str) -> ast.stmt:
    if not isinstance(statement, ast.Import | ast.ImportFrom):
        return statement
    names = [alias for alias in statement.names if (alias.asname or alias.name.partition(".")[0]) == name]
    if isinstance(statement, ast.Import):
        return ast.Import(names)
    return ast.ImportFrom(statement.module, names, statement.level)


_parsed = lru_cache(256)(Module)


def module_at(file: str | None, is_main: bool = False) -> Module | None:
    try:
        return _parsed(os.path.realpath(file), Path(file).read_bytes(), is_main) if file else None
    except (OSError, SyntaxError, ValueError):
        return None


def absolute(level: int, name: str, package: str) -> str | None:
    try:
        return importlib.util.resolve_name("." * level + name, package)
    except ImportError:
        return None


def find_module(name: str, folders: Sequence[str] = ()) -> tuple[str | None, Sequence[str] | None] | None:
    """Its file, and its folders if it is a package. Nothing is imported, since that may load a model."""
    if loaded := sys.modules.get(name):
        return vars(loaded).get("__file__"), vars(loaded).get("__path__")
    parent, _, last = name.rpartition(".")
    if not parent:
        spec = PathFinder.find_spec(name, list(folders)) or importlib.util.find_spec(name)
    else:
        above = find_module(parent, folders)
        spec = PathFinder.find_spec(last, list(above[1])) if above and above[1] else None
    return (spec.origin if spec.has_location else None, spec.submodule_search_locations) if spec else None
