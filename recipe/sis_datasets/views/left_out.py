"""Which step of `choose` has left a row out. The view keeps the sorted hashes of those rows' keys."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from .. import files
from ..columns import buffers, roles
from ..columns.features import STRING
from ..store import layout
from .candidates import Candidates
from .pool import StoredPool

FILE = "left_out.table"  # in the first bucket: an Arrow file with a batch for each `LeftOut`
_SCHEMA = pa.schema({"hash": pa.uint64()})
_OTHER_KEYS = ("key", "path")  # what a person would call a row that has no name


class LeftOut(NamedTuple):
    step: str
    split: str
    corpus: str | None


def hashes_by_corpus(rows: Candidates, step: str, split: str) -> Iterator[tuple[LeftOut, np.ndarray]]:
    """:param rows: those that the step has left out"""
    pool = rows.pool
    assert isinstance(pool, StoredPool)
    usual = [name for name in roles.USUAL_NAMES["name"] if name in pool.features]
    columns = list(dict.fromkeys([*pool.roles.columns("name"), *usual]))
    columns = columns or [name for name in _OTHER_KEYS if pool.features.get(name) == STRING]
    if not columns or not len(rows):
        return
    hashes = np.stack([rows.name_hashes(column) for column in columns])
    prefixes = [corpus.prefix.removesuffix("/") or None for corpus in pool.split.corpora]
    corpora = list(dict.fromkeys(prefixes))
    numbers = np.array(list(map(corpora.index, prefixes)))[pool.corpus_numbers(rows.numbers)]
    for number, corpus in enumerate(corpora):
        own = hashes[:, numbers == number].ravel()
        if own.any():
            yield LeftOut(step, split, corpus), np.sort(own[own != 0])


def write(bucket: Path, found: Iterable[tuple[LeftOut, np.ndarray]]) -> None:
    with pa.ipc.new_file(str(bucket / FILE), _SCHEMA) as writer:
        for cause, hashes in found:
            batch = pa.record_batch([buffers.numbers(hashes)], schema=_SCHEMA)
            writer.write_batch(batch, custom_metadata={"cause": json.dumps(cause)})
    files.sync(bucket / FILE)


def left_out(bucket: Path, key: str) -> list[LeftOut]:
    """
    The steps that have left out a row with this key, which may also be written ``CORPUS/KEY``.

    :param bucket: any bucket of what `select` has made
    """
    numbered = bucket.name.startswith(layout.bucket_name(0, 1)[:-1])
    path = (bucket.with_name(layout.bucket_name(0, 1)) if numbered else bucket) / FILE
    if not path.exists():
        return []
    found = []
    with pa.memory_map(str(path)) as mapped:
        reader = pa.ipc.open_file(mapped)
        for batch, metadata in map(reader.get_batch_with_custom_metadata, range(reader.num_record_batches)):
            cause, hashes = LeftOut(*json.loads(metadata[b"cause"])), buffers.values_of(batch[0], np.uint64)
            for text in {key, key.removeprefix(f"{cause.corpus}/") if cause.corpus else key}:
                wanted = np.uint64(xxhash.xxh3_128_intdigest(text.encode(errors="surrogatepass")) >> 64)
                if wanted in hashes[hashes.searchsorted(wanted) :][:1]:
                    found.append(cause)
    return list(dict.fromkeys(found))
