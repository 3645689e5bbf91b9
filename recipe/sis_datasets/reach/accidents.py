"""Values that differ from run to run or from node to node, though nobody has changed anything."""

from __future__ import annotations

import ast
import inspect
import re
import sys
from collections.abc import Mapping, Set
from typing import Any

from .modules import is_own, module_at, written_by

_CLOCKS = {"time", "monotonic", "perf_counter", "now", "today"}
_PLACES = {"__file__", "getcwd", "cwd", "home", "expanduser", "abspath"}
_CHANCE = {"random", "default_rng", "uuid", "uuid1", "uuid4", "urandom", "tempfile", "mkdtemp", "mkstemp", "getpid"}
_NODES = {"gethostname", "uname", "platform", "cpu_count", "sched_getaffinity", "cuda", "is_available", "__version__"}
_VARIABLES = re.compile(r"(SLURM|SGE|CUDA|OMP)_\w+|TMPDIR|HOSTNAME|(LOCAL_)?RANK")
_EMPTY = re.compile(r"None|False|0(\.0)?|\[\]|\{\}|(\w+\.)?(dict|list|set|Counter|OrderedDict|defaultdict)\(\w*\)")
_Attributes = dict[str, tuple[set[str], set[str], bool]]


def is_accidental(value: Any, names: Set[str], strings: Set[str]) -> bool:
    """By what its definition mentions. A table still counts if it was timed, or read from beside its module."""
    is_table = isinstance(value, dict | list | tuple | set | frozenset)
    suspects = _CHANCE | _NODES | (set() if is_table else _CLOCKS | _PLACES)
    return bool(names & suspects) or any(map(_VARIABLES.fullmatch, strings))


def is_unordered(names: Set[str]) -> bool:
    """Each process orders a set of texts in its own way, and so all that is made of one."""
    return bool({"set", "frozenset"} & names)


def starts_empty(statements: list[ast.stmt]) -> bool:
    """As a cache does, or a model that is loaded on first use."""
    values = [getattr(statement, "value", None) for statement in statements]
    return all(value and _EMPTY.fullmatch(ast.unparse(value)) for value in values)


class SteadyState:
    """The attributes of the user's object, without what is an accident or what its calls fill in."""

    def __init__(self) -> None:
        self._known: dict[type, _Attributes] = {}  # a lexicon may hold many objects of one class

    def __call__(self, instance: Any, state: Any) -> Any:
        if not isinstance(state, Mapping) or not (made := self._attributes_of(type(instance))):
            return state
        steady = {}
        for name, value in state.items():
            names, strings, is_cache = made.get(name, (set(), set(), False))
            if not is_cache and not is_accidental(value, names, strings):
                text = value.pattern if isinstance(value, re.Pattern) else value
                is_loose = is_unordered(names) and isinstance(text, str | list | tuple)
                is_texts = is_loose and all(type(each) is str for each in text)
                steady[name] = sorted(map(repr, text)) if is_texts else value
        return steady

    def _attributes_of(self, kind: type) -> _Attributes:
        if kind not in self._known:
            self._known[kind] = _attributes(kind)
        return self._known[kind]


def _attributes(kind: type) -> _Attributes:
    """For each that a method sets: the names and strings that `__init__` makes it of, and whether calls fill it."""
    methods: dict[str, ast.AST] = {}
    for base in reversed(kind.__mro__):
        file = getattr(sys.modules.get(base.__module__), "__file__", None)
        module = module_at(file) if is_own(base.__module__, file) else None
        for name, member in vars(base).items():
            function = getattr(member, "fget", None) or getattr(member, "func", member) if module else None
            if module and inspect.isfunction(function):
                methods |= dict.fromkeys([name], *module.source_of(function.__code__)[:1])
    methods = {name: node for name, node in methods.items() if node}
    made: dict[str, list[ast.stmt]] = {}
    for node in ast.walk(methods["__init__"]) if "__init__" in methods else ():
        if isinstance(node, ast.Assign | ast.AnnAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                made.setdefault(getattr(target, "attr", ""), []).append(node)
    called, filled = ["__call__", "forward"], set[str]()
    for name in called:
        nodes = list(ast.walk(methods[name])) if name in methods else []
        called += {n.attr for n in nodes if isinstance(n, ast.Attribute) and n.attr in methods} - set(called)
        filled |= written_by(methods[name], attributes=True) if nodes else set()
    others = set[str]().union(
        *(written_by(node, attributes=True) for n, node in methods.items() if n not in [*called, "__init__"])
    )
    arguments = {node.arg for node in ast.walk(methods.get("__init__", ast.Pass())) if isinstance(node, ast.arg)}
    arguments -= {
        node.args.args[0].arg for node in methods.values() if isinstance(node, ast.FunctionDef) and node.args.args
    }
    return {
        name: (*_words(made.get(name, []), arguments), name in filled - others and starts_empty(made.get(name, [])))
        for name in {*made, *filled}
    }


def _words(statements: list[ast.stmt], arguments: set[str]) -> tuple[set[str], set[str]]:
    nodes = [node for statement in statements for node in ast.walk(getattr(statement, "value", None) or ast.Pass())]
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    is_given = bool(names & arguments)  # then the value may be all that is left of an argument
    names |= {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    names |= {"set" for node in nodes if isinstance(node, ast.Set | ast.SetComp)}
    strings = {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}
    is_computed = any(isinstance(node, ast.Call) for node in nodes)
    return (names, strings) if is_computed and not is_given else (names & {"set"}, set())
