"""
The columns of a Parquet or WebDataset export. A reader of those knows no roles, only columns.

So where the corpora of a mix have a role in different columns, its first usual column gets each row's own value.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import reduce

import numpy as np
import pyarrow as pa

from ..columns import buffers
from ..columns.build import strings
from ..columns.features import STRING, Feature, Features
from ..columns.roles import USUAL_NAMES, moved_aside
from ..columns.widen import widen_all
from ..errors import SpecError, TypeConflict
from ..outputs import BucketSplit
from ..outputs.role_columns import joined_column, role_of
from ..redact import public_name


def roles_to_join(sources: Sequence[BucketSplit], roles: Iterable[str]) -> list[str]:
    """Those that lie in several columns, if one type can hold them all."""
    joined = []
    for role in roles:
        having = [source for source in sources if source.roles.columns(role)]
        if len({column for source in having for column in source.roles.columns(role)}) > 1:
            with suppress(SpecError, TypeConflict):
                reduce(widen_all, ({role: source.feature(joined_column(role))} for source in having))
                joined.append(role)
    return joined


class Published:
    def __init__(self, source: BucketSplit, joined: Collection[str]) -> None:
        self.source = source
        self._joined = [role for role in joined if source.roles.columns(role)]
        self._origins = {name: name for name in source.features}  # for each column, the one that it is read from
        for role in self._joined:
            usual = USUAL_NAMES[role][0]
            if role == "duration" and usual in source.features:  # a corpus may have it in another unit
                self._origins[moved_aside(usual, source.features)] = usual
            self._origins[usual] = joined_column(role)
        names = ["id"] if "name" in self._joined else source.roles.columns("name") if source.renames else []
        self._names = next((name for name in names if name in self._origins), None)  # gets the full names
        self.features: Features = {name: self._feature(name) for name in self._origins}

    def _feature(self, name: str) -> Feature:
        return STRING if name == self._names else self.source.feature(self._origins[name])

    def find(self, role: str) -> str | None:
        found = USUAL_NAMES[role][0] if role in self._joined else self.source.find(role)
        return self.source.roles.columns(role)[0] if found and role_of(found) else found

    @property
    def columns(self) -> list[str]:
        """Those to read for `batch`."""
        name = self.source.find("name") if self._names else None
        return [*self._origins.values(), *filter(None, [name])]

    def batch(self, first: int, stored: pa.RecordBatch) -> pa.RecordBatch:
        source = self.source
        arrays = {name: stored[origin] for name, origin in self._origins.items()}
        if self._names and source.renames and (name := source.find("name")):
            arrays[self._names] = strings(source.names(first, stored, name), self._names)
        if "audio" in self._joined:
            corpus = source.ids(first, first + stored.num_rows).corpus
            for name in set(source.roles.columns("audio")) - {"audio"}:  # so that a clip is written once
                is_other = np.array([each.audio[:1] != (name,) for each in source.corpora])[corpus]
                arrays[name] = arrays[name].take(buffers.numbers(np.arange(len(corpus)), is_other))
        if self.features.get("__url__") == STRING:
            arrays["__url__"] = _without_secrets(arrays["__url__"])
        return pa.record_batch(arrays)


def _without_secrets(urls: pa.Array) -> pa.Array:
    """Earlier releases have kept more of a command in its name."""
    names = {url: public_name(url) for url in urls.unique().to_pylist() if url}
    if all(url == name for url, name in names.items()):
        return urls
    return strings([names.get(url, "") for url in urls.to_pylist()], "__url__")
