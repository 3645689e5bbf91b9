"""The code that a job's functions reach in the user's own modules, as a digest for each name."""

from __future__ import annotations

import argparse
import enum
import functools
import hashlib
import inspect
import json
import logging
import re
import sys
import types
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import PurePath
from typing import Any

from ..describe import code_text, digest, is_ours, name_of
from ..traits import Versioned
from .modules import Module, absolute, find_module, is_own, module_at, syntax, written_by
from .uses import Uses, uses_of

_DEPTH, _MAX_STRINGS = 12, 100_000
# A value that is made with one of these differs between runs or nodes, so only its definition counts.
_ACCIDENT = re.compile(
    r"time|monotonic|perf_counter|now|today|random|default_rng|uuid\d?|urandom|tempfile|mk[ds]temp|getpid|gethostname"
    r"|uname|platform|cpu_count|sched_getaffinity|cuda|is_available|__version__|version_info"
)
_OF_THE_NODE = re.compile(r"(SLURM|SGE|CUDA|OMP)_\w+|TMPDIR|HOSTNAME|(LOCAL_)?RANK")  # environment variables
_PLACE = {"__file__", "getcwd", "cwd", "home", "expanduser", "abspath"}  # what is read from there still counts


class Reach:
    """Loaded code is followed through its values. What a function imports only when it runs is read from its source."""

    def __init__(self) -> None:
        self.names: set[str] = set()  # all that the code mentions, attributes too
        self.strings: set[str] = set()
        self.versioned: list[Versioned] = []
        self.definitions: dict[str, dict[str, str]] = {}  # by file and name, for a look that runs no code
        self._code: dict[str, list[str]] = {}
        self._values: dict[str, str] = {}
        self._written: set[str] = set()  # what the functions change themselves is state, such as a cache
        self._done: set[Any] = set()
        self._open: list[int] = []

    @property
    def parts(self) -> dict[str, str]:
        values = {name: value for name, value in self._values.items() if name not in self._written}
        names = sorted({*self._code, *values})
        return {name: digest(repr([self._code.get(name), values.get(name)]).encode()) for name in names}

    def add(self, functions: Iterable[Any]) -> None:
        """:param functions: also classes and modules"""
        for function in functions:
            self._plain(function)

    def _is_new(self, key: Any) -> bool:
        new = key not in self._done
        self._done.add(key)
        return new

    def _note(self, uses: Uses) -> None:
        self.names |= uses.names
        self.strings |= uses.strings

    # Loaded code

    def _function(self, function: types.FunctionType) -> None:
        if not self._is_new(function):
            return
        space, code, name = function.__globals__, function.__code__, name_of(function)
        cells = dict(zip(code.co_freevars, map(_contents, function.__closure__ or ())))
        if not _is_own(space):  # a library's decorator may hold the user's function
            return self.add(value for value in cells.values() if isinstance(value, types.FunctionType))
        module, uses = module_at(space.get("__file__")), uses_of(code)
        nodes = module.source_of(code) if module else []
        written = set[str]().union(*map(written_by, nodes))
        self._written.update(f"{_name(space)}.{each}" for each in written & {chain[0] for chain in uses.chains})
        digests = self._code.setdefault(name, [])
        digests.append(syntax(nodes) if nodes else digest(code_text(code).encode()))
        bound = [function.__defaults__, function.__kwdefaults__, {k: v for k, v in cells.items() if k not in written}]
        digests.append(self._digest(bound))
        if module and nodes and function.__qualname__ in module.statements:
            self._define(module, function.__qualname__)
        self._follow(space, uses)
        return None

    def _class(self, kind: type) -> None:
        """All of it counts, since a library may call any method."""
        for base in kind.__mro__:
            home = sys.modules.get(base.__module__)
            if not home or not _is_own_module(home) or not self._is_new(base):
                continue
            self._statements(vars(home), base.__qualname__)
            defined = bool((module := module_at(vars(home).get("__file__"))) and base.__qualname__ in module.statements)
            for name, member in vars(base).items():
                function = _unwrapped(member)
                if isinstance(function, types.FunctionType):
                    file = getattr(inspect.unwrap(function), "__code__", function.__code__).co_filename
                    generated = defined and name.startswith("__") and file.startswith("<")  # as by `dataclass`
                    self.add([] if generated else [function])
                elif not name.startswith("_") and not defined:
                    self._values[f"{name_of(base)}.{name}"] = self._digest(member)

    def _follow(self, space: Mapping[str, Any], uses: Uses) -> None:
        self._note(uses)
        everything = "globals" in uses.names
        for name, *attributes in [*uses.chains, *((name,) for name in _members(space) if everything)]:
            self._global(space, name, attributes)
        self._imports(space.get("__package__") or "", uses)

    def _global(self, space: Mapping[str, Any], name: str, attributes: list[str]) -> None:
        if name not in space or name.startswith("__") or isinstance(value := space[name], logging.Logger):
            return
        key = f"{_name(space)}.{name}"
        if isinstance(value, types.ModuleType) and _is_own_module(value):
            for member in attributes[:1] or _members(vars(value)):
                self._global(vars(value), member, attributes[1:])
        elif isinstance(value, argparse.Namespace) and attributes:  # the other flags may be --bucket or --restart
            self._values[f"{key}.{attributes[0]}"] = self._digest(vars(value).get(attributes[0]))
        elif self._is_new(key):
            is_code = isinstance(value, types.FunctionType | type | types.ModuleType)
            found = self._digest(value)
            if is_code or not (self._statements(space, name) and _is_accidental(space, name)):
                self._values[key] = found

    def _statements(self, space: Mapping[str, Any], name: str) -> bool:
        """The definition tells what the value may not: how a library's object was made. False if there is none."""
        module = module_at(space.get("__file__"))
        if not module:
            return False
        for each in [name] if name in module.statements else ["*"] * ("*" in module.statements):
            if self._is_new((module.file, name)):
                uses = module.uses(each)
                self._code.setdefault(f"{_name(space)}.{name}", []).append(self._define(module, each))
                self._follow(space, uses if each == name else uses._replace(names={name}))
            return True
        return False

    def _define(self, module: Module, name: str) -> str:
        found = self.definitions.setdefault(module.file, {})[name] = module.digest_of(name)
        return found

    # Values

    def _digest(self, value: Any) -> str:
        return digest(json.dumps(self._plain(value)).encode())

    def _plain(self, value: Any) -> Any:
        if value is None or type(value) in (bool, float):
            return value
        if type(value) is int:
            return hex(value)
        if type(value) is str or isinstance(value, PurePath):
            self.strings.update([str(value)] if len(self.strings) < _MAX_STRINGS else ())
            return str(value)
        if id(value) in self._open or len(self._open) > _DEPTH:
            return "..."
        outer = self._open
        self._open = [] if isinstance(value, types.FunctionType | type) else [*outer, id(value)]
        try:
            return self._composite(value)
        finally:
            self._open = outer

    def _composite(self, value: Any) -> Any:
        kind = type(value)
        if kind is types.FunctionType:
            self._function(value)
        elif kind is types.ModuleType and _is_own_module(value):
            for member in _members(vars(value)):
                self._global(vars(value), member, [])
        else:
            self._class(value if isinstance(value, type) else kind)
        if isinstance(value, dict):  # one that is made from a set has another order each time
            return sorted(json.dumps([self._plain(key), self._plain(item)]) for key, item in value.items())
        if isinstance(value, list | tuple):
            return [self._plain(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(json.dumps(self._plain(item)) for item in value)
        if isinstance(value, functools.partial):
            return self._plain([value.func, value.args, value.keywords])
        if isinstance(value, types.MethodType):
            return self._plain([value.__func__, value.__self__])
        if isinstance(value, re.Pattern):
            return self._plain([value.pattern, value.flags])
        if isinstance(value, bytes | bytearray) or (kind.__name__ == "ndarray" and not value.dtype.hasobject):
            return hashlib.sha256(value if isinstance(value, bytes | bytearray) else value.tobytes()).hexdigest()
        if isinstance(value, enum.Enum):
            return value.name
        if isinstance(value, types.FunctionType | types.BuiltinFunctionType | types.MethodDescriptorType | type):
            return value.__name__  # a library may move it to another of its modules
        return value.__name__ if isinstance(value, types.ModuleType) else self._instance(value)

    def _instance(self, value: Any) -> Any:
        kind, state = type(value), getattr(value, "__dict__", {})
        if isinstance(value, Versioned):
            self.versioned.append(value)
        home = sys.modules.get(kind.__module__)
        if is_ours(kind) and hasattr(kind, "__sis_state__"):
            return self._plain(value.__sis_state__())
        if is_ours(kind) or kind in (argparse.Namespace, types.SimpleNamespace) or (home and _is_own_module(home)):
            slots = {slot: getattr(value, slot, None) for slot in getattr(kind, "__slots__", ())}
            return [kind.__name__, self._plain({**state, **slots})]
        return self._plain(state.get("__wrapped__"))

    # Code that is not loaded

    def _imports(self, package: str, uses: Uses) -> None:
        for level, name in uses.imports:
            if full := absolute(level, name, package):
                self._unloaded_module(full, frozenset(uses.names))

    def _unloaded_module(self, name: str, words: frozenset[str]) -> None:
        """Those of its members that are among the `words`."""
        found = find_module(name) if is_own(name, None) else None
        if not found or not is_own(name, found[0]) or not self._is_new((name, words)):
            return
        if module := module_at(found[0]):
            wanted = module.statements if "getattr" in words else {*words, "*"} & module.statements.keys()
            for member in sorted(wanted):
                self._unloaded(name, name if found[1] else name.rpartition(".")[0], module, member, words)
        for word in sorted(filter(str.isidentifier, words)) if found[1] else ():
            self._unloaded_module(f"{name}.{word}", words)

    def _unloaded(self, name: str, package: str, module: Module, member: str, words: frozenset[str]) -> None:
        if member not in module.statements or not self._is_new((module.file, member, words)):
            return
        uses = module.uses(member)
        self._note(uses)
        self._code[f"{name.removeprefix('recipe.')}:{member}"] = [self._define(module, member)]
        self._imports(package, uses._replace(names={*uses.names, *words}))
        for first, *attributes in uses.chains:
            wanted = frozenset(attributes if first in module.statements else [first])
            self._unloaded(name, package, module, first if first in module.statements else "*", wanted)


def changed_definitions(definitions: Mapping[str, Mapping[str, str]]) -> list[str]:
    """Those that differ in today's source files. Of a file that is gone nothing is known."""
    modules = ((module_at(file), names) for file, names in definitions.items())
    return [
        f"{name} in {module.file}"
        for module, names in modules
        for name, then in names.items()
        if module and module.digest_of(name) != then
    ]


def _is_accidental(space: Mapping[str, Any], name: str) -> bool:
    module, definition = module_at(space.get("__file__")), Reach()
    if module:
        member = name if name in module.statements else "*"
        definition._unloaded(_name(space), space.get("__package__") or "", module, member, frozenset([name]))
    words, value = definition.names, space[name]
    if isinstance(value, list | tuple | str | re.Pattern) and {"set", "frozenset"} & words and "sorted" not in words:
        return True  # each process orders a set of texts in its own way
    is_table = isinstance(value, dict | list | tuple | set | frozenset)
    varies = any(map(_ACCIDENT.fullmatch, words)) or any(map(_OF_THE_NODE.fullmatch, definition.strings))
    return varies or bool(_PLACE & words and not is_table)


def _name(space: Mapping[str, Any]) -> str:
    return str(space.get("__name__", "__main__")).removeprefix("recipe.")


def _is_own(space: Mapping[str, Any]) -> bool:
    return is_own(_name(space), space.get("__file__"))


def _is_own_module(module: types.ModuleType) -> bool:
    space = vars(module)
    folder = next(iter(space.get("__path__") or ()), None)  # a package may lack an __init__.py
    return is_own(_name(space), space.get("__file__") or folder) and bool(
        space.get("__file__") or folder or _name(space) == "__main__"
    )


def _members(space: Mapping[str, Any]) -> list[str]:
    return sorted(name for name, value in space.items() if not isinstance(value, types.ModuleType))


def _contents(cell: types.CellType) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return None


def _unwrapped(member: Any) -> Any:
    """The function of a property, a static method or the like."""
    if isinstance(member, staticmethod | classmethod):
        return member.__func__
    if isinstance(member, property | functools.cached_property):
        return member.fget if isinstance(member, property) else member.func
    return member
