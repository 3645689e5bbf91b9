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

from ..describe import Description, code_text, digest, is_ours, name_of
from ..extend import Exporter, Step
from ..traits import TakesBatches, Versioned
from . import accidents
from .definitions import Definitions
from .modules import MAIN, Module, is_own, module_at, syntax, written_by
from .uses import Uses, uses_of

_DEPTH, _MAX_STRINGS = 12, 100_000


class Reach(Definitions):
    """Loaded code is followed through its values too."""

    def __init__(self) -> None:
        super().__init__()
        self.versioned: list[Versioned] = []
        self._values: dict[str, str] = {}
        self._empty: set[str] = set()  # at first. If the functions fill one, it is a cache
        self._written: set[str] = set()
        self._open: list[int] = []
        self._steady = accidents.SteadyState()
        self._is_unordered = False  # the value that is being described

    @property
    def parts(self) -> dict[str, str]:
        values = {name: value for name, value in self._values.items() if name not in self._written & self._empty}
        names = sorted({*self._code, *values})
        return {name: digest(repr([self._code.get(name), values.get(name)]).encode()) for name in names}

    def add(self, functions: Iterable[Any]) -> None:
        """:param functions: also classes and modules"""
        for function in functions:
            self._plain(function)
        if "__subclasses__" not in self.names:
            return
        for kind in [each for each in self._done if isinstance(each, type)]:
            subclasses: list[type] = type.__subclasses__(kind)
            for subclass in sorted(subclasses, key=name_of):
                self._class(subclass)

    def add_arguments(self, description: Description) -> None:
        """
        A file that the functions are given by its name is a data file, if they seem only to read. A `Step` and an
        `Exporter` have promised that nothing else decides their results, so all that they are given counts.
        """
        self.runs_a_model = any(
            isinstance(each, TakesBatches) and each._loads_its_own for each in description.callables
        )
        is_extension = any(isinstance(kind, type) and issubclass(kind, Step | Exporter) for kind in description.met)
        if is_extension or (self._read and not self._may_write):
            self._read.append((description.arguments, None))

    # Code

    def _function(self, function: types.FunctionType) -> None:
        if not self._is_new(function):
            return
        space, code, name = function.__globals__, function.__code__, name_of(function)
        cells = dict(zip(code.co_freevars, map(_contents, function.__closure__ or ())))
        if not _is_own(space):  # a library's decorator may hold the user's functions
            held = [*cells.values(), *vars(function).get("registry", {}).values()]
            for value in (value for value in held if isinstance(value, types.FunctionType)):
                self._function(value)
            return
        module, uses = _source(space), uses_of(code)
        nodes = module.source_of(code) if module else []
        written = set[str]().union(*map(written_by, nodes))
        self._written.update(f"{_name(space)}.{each}" for each in written & {chain[0] for chain in uses.chains})
        closure = {key: _used_of(value, key, uses) for key, value in cells.items() if key not in written}
        bound = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values(), *closure.values()]
        digests = self._code.setdefault(name, [])
        digests += syntax(nodes) if nodes else digest(code_text(code).encode()), self._digest(bound)
        if module and nodes and function.__qualname__ in module.statements:
            self._define(module, function.__qualname__)
        self._follow(space, uses._replace(strings=uses.strings | _texts(bound)))

    def _class(self, kind: type) -> None:
        """All of it counts, since a library may call any method."""
        for base in kind.__mro__:
            home = sys.modules.get(base.__module__)
            if not home or not _is_own_module(home) or not self._is_new(base):
                continue
            module = _source(vars(home))
            is_defined = module and base.__qualname__ in module.statements
            if is_defined:
                self._statements(vars(home), base.__qualname__)
            for name, member in vars(base).items():
                function = _unwrapped(member)
                if isinstance(function, types.FunctionType):
                    file = getattr(inspect.unwrap(function), "__code__", function.__code__).co_filename
                    if not (is_defined and name.startswith("__") and file.startswith("<")):  # as `dataclass` writes
                        self._function(function)
                elif not name.startswith("_") and not is_defined:
                    self._values[f"{name_of(base)}.{name}"] = self._digest(member)

    def _follow(self, space: Mapping[str, Any], uses: Uses) -> None:
        uses = uses._replace(strings=uses.strings | _texts(_value_at(space, chain) for chain in uses.chains))
        self._note(uses, space.get("__file__"))
        everything = "globals" in uses.names
        for name, *attributes in [*uses.chains, *((name,) for name in _members(space) if everything)]:
            self._global(space, name, attributes)
        self._imports(space.get("__package__") or "", uses)

    def _global(self, space: Mapping[str, Any], name: str, attributes: list[str]) -> None:
        if name not in space or name.startswith("__") or isinstance(value := space[name], logging.Logger):
            return
        key, module = f"{_name(space)}.{name}", _source(space)
        if isinstance(value, types.ModuleType) and _is_own_module(value):
            for member in attributes[:1] or _members(vars(value)):
                self._global(vars(value), member, attributes[1:])
        elif isinstance(value, argparse.Namespace) and attributes:  # the other flags may be --bucket or --restart
            self._values[f"{key}.{attributes[0]}"] = self._digest(vars(value).get(attributes[0]))
        elif not self._is_new(key):
            return
        elif isinstance(value, types.FunctionType | type | types.ModuleType):
            self._values[key] = self._digest(value)
            if isinstance(value, type) and _is_own(space) and module and module.is_value(name):
                self._statements(space, name)  # it sets an attribute of an imported class
        else:
            self._value(space, name, module)

    def _value(self, space: Mapping[str, Any], name: str, module: Module | None) -> None:
        key, made_of = f"{_name(space)}.{name}", Definitions()
        if module:
            member = name if name in module.statements else "*"
            made_of.add_member(_name(space), space.get("__package__") or "", module, member, frozenset([name]))
            self._statements(space, name)
            self._empty.update([key] if member == name and accidents.starts_empty(module.statements[name]) else ())
        found = self._digest(space[name], unordered=accidents.is_unordered(made_of.names))
        if not accidents.is_accidental(space[name], made_of.names, made_of.strings):
            self._values[key] = found

    def _statements(self, space: Mapping[str, Any], name: str) -> None:
        """The definition tells what the value may not: how a library's object was made."""
        module = _source(space)
        member = name if module and name in module.statements else "*"
        if module and member in module.statements and self._is_new((module.file, name)):
            uses = module.uses(member)
            self._code.setdefault(f"{_name(space)}.{name}", []).append(self._define(module, member))
            self._follow(space, uses if member == name else uses._replace(names={name}))

    # Values

    def _digest(self, value: Any, *, unordered: bool = False) -> str:
        before, self._is_unordered = self._is_unordered, unordered
        try:
            return digest(json.dumps(self._plain(value)).encode())
        finally:
            self._is_unordered = before

    def _plain(self, value: Any) -> Any:
        if value is None or type(value) in (bool, float):
            return value
        if type(value) is int:
            return hex(value)
        if type(value) is str or isinstance(value, PurePath):
            self.strings.update([str(value)] if len(self.strings) < _MAX_STRINGS else ())
            return "".join(sorted(str(value))) if self._is_unordered else str(value)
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
        if isinstance(value, dict | list | tuple | set | frozenset):
            items = [self._plain(item) for item in (value.items() if isinstance(value, dict) else value)]
            return sorted(map(json.dumps, items)) if self._is_unordered or isinstance(value, set | frozenset) else items
        if isinstance(value, functools.partial):
            return self._plain([value.func, value.args, value.keywords])
        if isinstance(value, types.MethodType):
            return self._plain([value.__func__, value.__self__])
        if isinstance(value, re.Pattern):
            return self._plain([value.pattern, value.flags])
        if isinstance(value, bytes | bytearray) or (kind.__name__ == "ndarray" and not value.dtype.hasobject):
            return hashlib.sha256(value if isinstance(value, bytes | bytearray) else value.tobytes()).hexdigest()
        if isinstance(value, types.BuiltinMethodType) and isinstance(value.__self__, dict | re.Pattern | str):
            return self._plain([value.__name__, value.__self__])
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
            return [kind.__name__, self._plain(self._steady(value, {**state, **slots}))]
        return self._plain(state.get("__wrapped__"))


def _source(space: Mapping[str, Any]) -> Module | None:
    return module_at(space.get("__file__"), _name(space) == MAIN)


def _value_at(space: Mapping[str, Any], chain: tuple[str, ...]) -> Any:
    """As far as that runs no code."""
    value = space.get(chain[0])
    for name in chain[1:]:
        value = vars(value).get(name) if isinstance(value, types.ModuleType | argparse.Namespace) else value
    return value


def _texts(values: Iterable[Any]) -> set[str]:
    return {str(value) for value in values if isinstance(value, str | PurePath)}


def _used_of(value: Any, name: str, uses: Uses) -> Any:
    """Of a script's flags, only those that the function reads."""
    flags = [chain[1:2] for chain in uses.local_chains if chain[0] == name]
    if isinstance(value, argparse.Namespace) and all(flags):
        return {flag: vars(value).get(flag) for (flag,) in flags}
    return value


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
