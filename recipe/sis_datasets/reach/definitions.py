"""Follows code through its source alone, for modules that a function imports only when it runs."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterator, Mapping, Set
from typing import Any

from . import paths
from .modules import MAIN, Module, absolute, find_module, is_own, module_at
from .uses import Uses


class Definitions:
    def __init__(self) -> None:
        self.names: set[str] = set()  # all that the code mentions, attributes too
        self.strings: set[str] = set()
        self.definitions: dict[str, dict[str, str]] = {}  # by file and name, for a look that runs no code
        self._read: list[tuple[set[str], str | None]] = []  # the strings of code that reads files, and its module
        self._written_to: set[str] = set()
        self._may_write = False
        self.runs_a_model = False  # then its checkpoints count, however their names reach the code that loads them
        self._code: dict[str, list[str]] = {}
        self._done: set[Any] = set()

    @property
    def data_files(self) -> list[str]:
        """Those that the code names and reads, such as a lexicon."""
        found = [paths.files_among(strings - self._written_to, module) for strings, module in self._read]
        if self.runs_a_model:
            saved = self._written_to if any(name.startswith(("save", "dump")) for name in self.names) else set()
            found.append(paths.weights_among(self.strings - saved, self.definitions))
        return sorted({path for each in found for path in each})

    def _is_new(self, key: Any) -> bool:
        new = key not in self._done
        self._done.add(key)
        return new

    def _note(self, uses: Uses, module: str | None) -> None:
        self.names |= uses.names
        self.strings |= uses.strings
        if paths.writes(uses):
            self._written_to |= uses.strings
            self._may_write = True
        elif paths.reads(uses):
            self._read.append((uses.strings, module))

    def _define(self, module: Module, name: str) -> str:
        known = self.definitions.setdefault(module.file, {MAIN: module.digest_of(MAIN)} if module.is_main else {})
        known[name] = module.digest_of(name)
        return known[name]

    def _imports(self, package: str, uses: Uses) -> None:
        names = [absolute(level, name, package) for level, name in uses.imports]
        names += _named_modules(uses.strings) if {"import_module", "__import__"} & uses.names else ()
        folders = tuple(paths.folders_among(uses.strings)[1:]) if names and {"sys", "path"} <= uses.names else ()
        for name in filter(None, names):
            self._module(name, frozenset(uses.names), folders)

    def _module(self, name: str, words: frozenset[str], folders: tuple[str, ...]) -> None:
        """
        Those of its members that are among the `words`.

        :param folders: those that the code may add to `sys.path`
        """
        found = find_module(name, folders) if is_own(name, None) else None
        if not found or not is_own(name, found[0]) or not self._is_new((name, words)):
            return
        if module := module_at(found[0]):
            wanted = module.statements if "getattr" in words else {*words, "*"} & module.statements.keys()
            for member in sorted(wanted):
                self.add_member(name, name if found[1] else name.rpartition(".")[0], module, member, words)
        for word in sorted(filter(str.isidentifier, words)) if found[1] else ():
            self._module(f"{name}.{word}", words, folders)

    def add_member(self, name: str, package: str, module: Module, member: str, words: frozenset[str]) -> None:
        if member not in module.statements or not self._is_new((module.file, member, words)):
            return
        uses = module.uses(member)
        constants = (module.uses(chain[0]) for chain in uses.chains if module.is_value(chain[0]))
        uses = uses._replace(strings=uses.strings.union(*(constant.strings for constant in constants)))
        self._note(uses, module.file)
        self._code[f"{name.removeprefix('recipe.')}:{member}"] = [self._define(module, member)]
        self._imports(package, uses._replace(names={*uses.names, *words}))
        for first, *attributes in uses.chains:
            wanted = frozenset(attributes if first in module.statements else [first])
            self.add_member(name, package, module, first if first in module.statements else "*", wanted)


def _named_modules(strings: Set[str]) -> Iterator[str]:
    """What `import_module` may be given. Of a package whose module is chosen at run time, all of them."""
    for text in sorted(strings):
        name = text.removesuffix(".")
        if all(map(str.isidentifier, name.split("."))):
            folders = (find_module(name) or (None, None))[1] if text.endswith(".") and is_own(name, None) else None
            inside = [f"{text}{found.name}" for found in pkgutil.iter_modules(folders)] if folders else [name]
            yield from [each for each in inside if each.removeprefix(text) in strings] or inside


def changed_definitions(definitions: Mapping[str, Mapping[str, str]]) -> list[str]:
    """Those that differ in today's source files. Of a file that is gone nothing is known."""
    modules = ((module_at(file, MAIN in names), names) for file, names in definitions.items())
    return [
        f"{name} in {module.file}"
        for module, names in modules
        for name, then in names.items()
        if module and module.digest_of(name) != then
    ]
