"""Sources that come with an index: `save_to_disk` folders, our own outputs and MDS."""

from __future__ import annotations

import json
import posixpath
from pathlib import Path
from typing import Any

from ...errors import DataError, NotFound, OutputError, SpecError
from ...outputs import Output
from ...plan.found import Found
from ...plan.listing import Lister, join
from ...store import layout
from ...store.layout import is_bucket
from ...transport.source import ItemFacts, SourceFile, is_remote


def read_index(lister: Lister, url: str) -> Any:
    text = lister.text(url)
    try:
        return None if text is None else json.loads(text)
    except ValueError as error:
        raise DataError(f"{url}: this index is not whole JSON ({error}). See `sis-datasets verify`") from None


def inside(base: str, name: Any, index: str) -> str:
    """An index may only name files in its own folder."""
    if not isinstance(name, str) or is_remote(name) or posixpath.normpath(name).startswith(("/", "..", "~")):
        raise DataError(f"{index}: {name!r} lies outside its folder")
    return join(base, name)


def find_saved(lister: Lister, base: str) -> Found | None:
    if not is_remote(base) and (found := _own_output(lister, base)):
        return found
    if (index := read_index(lister, join(base, layout.DATASET_DICT))) and "splits" in index:
        splits = {name: _dataset(lister, inside(base, name, base)) for name in index["splits"]}
        if lacking := [name for name, found in splits.items() if not found]:
            raise NotFound(f"{base}: the split {lacking[0]} has no {layout.STATE}")
        return Found("arrow", {name: found[1] for name, found in splits.items() if found})
    if dataset := _dataset(lister, base):
        is_ours = not is_remote(base) and is_bucket(Path(base).parent)
        return Found("arrow", {dataset[0]: dataset[1]}, is_dict=False, of_outputs=is_ours)
    if not is_remote(base) and is_bucket(Path(base).parent):
        raise OutputError(f"{base} is not finished")
    return None


def _dataset(lister: Lister, base: str) -> tuple[str, list[SourceFile]] | None:
    state = read_index(lister, join(base, layout.STATE))
    if not isinstance(state, dict) or "_data_files" not in state:
        return None
    urls = [inside(base, entry["filename"], base) for entry in state["_data_files"]]
    return state["_split"] or "train", lister.find_all({"": urls})[""]


def _own_output(lister: Lister, base: str) -> Found | None:
    if not (output := Output.find(base)):
        return None
    found = Found("arrow", {}, of_outputs=True)
    for bucket in output.buckets.values():
        folder = bucket.folder
        if not bucket.is_finished:
            raise OutputError(f"{folder} is not finished, so it cannot be a source yet")
        if not (folder / layout.MANIFEST).exists():
            return None
        if bucket.state.notes.view:
            raise SpecError(f"{folder} is a view. Give it as the path itself")
        found.is_dict = bucket.is_dict
        for split, track in bucket.state.splits.items():
            files = lister.find_all({"": [str(folder / shard.file) for shard in track.shards]})[""]
            extras = (ItemFacts(digest=shard.digest, samples=shard.rows) for shard in track.shards)
            found.splits.setdefault(split, []).extend(file._replace(extra=extra) for file, extra in zip(files, extras))
    return found


def mds_entries(index: Any, url: str) -> list[dict[str, Any]] | None:
    """The shards of an MDS index, or None if it is some other JSON."""
    if not isinstance(index, dict) or not isinstance(index.get("shards"), list) or "version" not in index:
        return None
    for shard in index["shards"]:
        if not isinstance(shard, dict) or shard.get("format") != "mds":
            raise DataError(f"{url}: only shards of the format mds can be read")
        if not isinstance(shard.get("samples"), int) or not {"basename", "bytes", "hashes"} <= set(
            shard.get("raw_data") or ()
        ):
            raise DataError(f"{url}: a shard's entry lacks samples or raw_data. See `sis-datasets verify`")
    return index["shards"]


def outermost(indexes: list[str]) -> list[str]:
    """A merged index already lists the shards of the indexes below it."""
    folders = {url.removesuffix("index.json") for url in indexes}
    return [url for url in indexes if not any(url.startswith(f) and url != f"{f}index.json" for f in folders)]


def mds_files(lister: Lister, url: str) -> list[SourceFile]:
    entries = mds_entries(read_index(lister, url), url)
    if entries is None:
        raise DataError(f"{url}: not an MDS index")
    base, files = url.rpartition("/")[0], []
    # The raw shard lies beside the compressed one only once somebody has trained from the folder.
    names = [[inside(base, e[k].get("basename"), url) for k in ("zip_data", "raw_data") if e.get(k)] for e in entries]
    found = lister.find([candidates[0] for candidates in names])
    for entry, candidates in zip(entries, names):
        if not (matches := found[candidates[0]] or lister.find(candidates[-1:])[candidates[-1]]):
            raise NotFound(f"{candidates[0]}: listed in {url}, but missing")
        raw = entry["raw_data"]
        files.append(
            matches[0]._replace(extra={"samples": entry["samples"], "bytes": raw["bytes"], "hashes": raw["hashes"]})
        )
    return files
