"""Arguments as plain JSON, to tell whether a rerun asks for the same thing."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
import types
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from .redact import public_name
from .traits import Versioned

_DEPTH = 12
_SHOWN = 300
_LONGEST_INT = 14_284  # bits. Python refuses to write more in decimal


class Description:
    """
    Describes values, and notes the functions and callable objects that it meets inside them. It asks a value's class
    what it can do, since a config object may answer to any name.
    """

    def __init__(self, steady: Callable[[Any, Any], Any] | None = None) -> None:
        """:param steady: gives the part of an object's state that counts"""
        self._steady = steady
        # These two are how formats 1 and 2 tell versions of the code apart, so they must never change.
        self.code: dict[str, str] = {}
        self.details: list[str] = []  # what else decides their results: defaults, helpers, constants, tables
        self.bound_defaults: list[Any] = []  # of lambdas and nested functions, which bind values that way
        self.versioned: list[Versioned] = []
        self.callables: list[Any] = []
        self.met: list[Any] = []  # all functions, classes and modules
        self.strings: set[str] = set()
        self.arguments: set[str] = set()  # those of the strings that a `partial` or a user's object holds
        self._helpers: set[types.CodeType] = set()
        self._open: list[int] = []

    def text(self, value: Any) -> str:
        text = json.dumps(self._plain(value), ensure_ascii=True)
        return text if len(text) <= _SHOWN else f"{text[:_SHOWN]}... ({digest(text.encode())})"

    def _plain(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float):
            return hex(value) if type(value) is int and value.bit_length() > _LONGEST_INT else value
        if isinstance(value, str | os.PathLike) or getattr(type(value), "_sis_path", None) is True:
            text = value.get_path() if hasattr(value, "get_path") else _masked(os.fspath(value))
            self.strings.add(text)
            return public_name(text)
        if id(value) in self._open or len(self._open) > _DEPTH:
            return "..."
        self._open.append(id(value))
        try:
            return self._composite(value)
        finally:
            self._open.pop()

    def _composite(self, value: Any) -> Any:
        if is_features(value):
            return json.dumps(value.to_dict())
        if isinstance(value, Mapping):
            items = {str(key): self._plain(_masked(item, str(key))) for key, item in value.items()}
            return {key: items[key] for key in sorted(items)}
        if isinstance(value, list | tuple):
            return [self._plain(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(json.dumps(self._plain(item)) for item in value)
        if isinstance(value, functools.partial):
            return [self._plain(value.func), *self._arguments([value.args, value.keywords])]
        if isinstance(value, types.MethodType):
            return self._plain([value.__func__, value.__self__])
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, type | types.BuiltinFunctionType | types.MethodDescriptorType | types.ModuleType):
            self.met.append(value)
            return name_of(value)
        if isinstance(value, bytes):
            return digest(value)
        if hasattr(type(value), "tobytes"):
            return digest(value.tobytes())
        return self._instance(value)

    def _function(self, function: types.FunctionType) -> Any:
        name = name_of(function)
        self.met.append(function)
        code = digest(code_text(function.__code__).encode())
        fixed: list[Any] = []
        changing: list[Any] = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):
                (fixed if _is_constant(cell.cell_contents) else changing).append(self._plain(cell.cell_contents))
        # What a closure can change at will, such as a cache, is treated like an edit of its code.
        self.code[name] = digest(json.dumps([code, changing]).encode())
        defaults = self._plain([function.__defaults__, function.__kwdefaults__])
        self.details.append(json.dumps([name, code, changing, defaults]))
        self._note_globals(function)
        if "<" in name and any(defaults):
            values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
            self.bound_defaults += [self._plain(value) for value in values if _is_constant(value)]
        # A lambda has no name to tell it from the next one, so its code is part of what it is.
        identity = f"{name}:{code}" if function.__name__ == "<lambda>" else name
        return [identity, fixed] if fixed else identity

    def _note_globals(self, function: types.FunctionType) -> None:
        """The functions and constants of its own module that it uses. Other modules are taken to be libraries."""
        for name in _names_in(function.__code__):
            value = function.__globals__.get(name)
            if isinstance(value, types.FunctionType) and value.__module__ == function.__module__:
                self._note_helper(value)
            elif name.lstrip("_").isupper() and isinstance(value, str | bytes | int | float | tuple | re.Pattern):
                self.details.append(
                    json.dumps([name, self._plain(value.pattern if type(value) is re.Pattern else value)])
                )

    def _note_helper(self, function: types.FunctionType) -> None:
        if function.__code__ not in self._helpers:
            self._helpers.add(function.__code__)
            defaults = self._plain([function.__defaults__, function.__kwdefaults__])
            self.details.append(
                json.dumps([name_of(function), digest(code_text(function.__code__).encode()), defaults])
            )
            self._note_globals(function)

    def _instance(self, value: Any) -> Any:
        kind = type(value)
        self.met.append(kind)
        if callable(value):
            self.callables.append(value)
            if isinstance(kind.__call__, types.FunctionType) and not is_ours(kind):
                self._function(kind.__call__)
                for member in vars(kind).values():
                    written = isinstance(member, types.FunctionType) and not member.__name__.startswith("__")
                    if written:
                        self._note_helper(member)
            if isinstance(value, Versioned):
                self.versioned.append(value)
        if isinstance(value, Versioned):
            state: Any = value._options()
        elif hasattr(kind, "__sis_state__"):
            state = value.__sis_state__()
        elif slots := getattr(kind, "__slots__", None):
            state = {slot: getattr(value, slot, None) for slot in slots}
        else:
            state = getattr(value, "__dict__", None) or (None if " at 0x" in repr(value) else repr(value))
        if self._steady:
            state = self._steady(value, [value.pattern, value.flags] if isinstance(value, re.Pattern) else state)
        return [name_of(kind), self._plain(state) if is_ours(kind) else self._arguments(state)]

    def _arguments(self, value: Any) -> Any:
        before, self.strings = self.strings, set()
        plain = self._plain(value)
        self.arguments |= self.strings
        self.strings |= before
        return plain


def _masked(value: Any, key: str = "") -> Any:
    """Descriptions are stored in the output, so what may be a secret is only a digest."""
    if isinstance(value, str) and (
        re.search(r"(?i)token|secret|password|api_?key", key) or re.fullmatch(r"hf_\w{16,}", value)
    ):
        return digest(value.encode(errors="replace"))
    return value


def is_ours(kind: type) -> bool:
    return kind.__module__.removeprefix("recipe.").partition(".")[0] == "sis_datasets"


def _names_in(code: types.CodeType) -> list[str]:
    inner = (
        name for constant in code.co_consts if isinstance(constant, types.CodeType) for name in _names_in(constant)
    )
    return [*code.co_names, *inner]


def _is_constant(value: Any) -> bool:
    return value is None or callable(value) or isinstance(value, str | bytes | int | float | tuple | os.PathLike)


def is_features(value: Any) -> bool:
    """Whether `value` is a `datasets.Features`, without importing `datasets`."""
    return isinstance(value, dict) and hasattr(type(value), "arrow_schema")


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    named = function if hasattr(function, "__name__") else type(function)
    module = getattr(named, "__module__", None) or ""
    return f"{module.removeprefix('recipe.')}.{getattr(named, '__qualname__', named.__name__)}".lstrip(".")


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def code_text(code: types.CodeType) -> str:
    """Line numbers are left out, so that an edit elsewhere in the file is no change."""
    constants = [
        code_text(c) if isinstance(c, types.CodeType) else repr(sorted(map(repr, c)) if type(c) is frozenset else c)
        for c in code.co_consts
    ]
    return repr((code.co_code, code.co_names, constants))
