"""What a piece of compiled code refers to."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple


class Uses(NamedTuple):
    chains: list[tuple[str, ...]]  # a global's name, and the attributes that are taken from it in a row
    local_chains: list[tuple[str, ...]]  # the same for the variables of a closure
    imports: list[tuple[int, str]]  # the leading dots and the module
    names: set[str]  # attributes too
    strings: set[str]


def nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def uses_of(code: CodeType) -> Uses:
    chains: list[list[str]] = []
    is_global = []
    imports, names, strings = set(), set[str](), set[str]()
    for part in nested(code):
        steps, in_chain = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"], False
        for at, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF"):
                chains.append([])
                is_global.append(step.opname != "LOAD_DEREF")
                in_chain = True
            elif step.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
                in_chain = False
            if in_chain:
                chains[-1].append(step.argval)
            if step.opname == "IMPORT_NAME":
                imports.add((steps[at - 2].argval, step.argval))
            if step.opname in ("BUILD_SET", "SET_ADD"):
                names.add("set")
        constants = (each for c in part.co_consts for each in (c if isinstance(c, tuple | frozenset) else [c]))
        names.update(part.co_names)
        strings.update(constant for constant in constants if isinstance(constant, str))
    outer, local = (sorted({tuple(c) for c, kind in zip(chains, is_global) if kind == each}) for each in (True, False))
    return Uses(outer, local, sorted(imports), names, strings)
