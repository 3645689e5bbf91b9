"""Turns a sealed bucket into a plain `save_to_disk` folder, and reads it back. Anybody may repeat any step."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import xxhash

from .. import files, formats
from ..columns.features import Features
from ..errors import OutputError
from . import layout
from .model import OUT, Position, Shard, State, Track

VIEW_FILE = "this-is-a-view.open-it-with-sis_datasets.open_dataset"
_TRANSIENT_NOTES = ("partial", "transformed", "versions", "repaired", "null_types", "untimed")


def split_folder(state: State, split: str) -> str:
    """Relative to the bucket, with a slash if not empty."""
    return f"{split}/" if state.notes.is_dict else ""


def publish(folder: Path, state: State) -> None:
    final = state.copy()
    for split, track in final.splits.items():
        prefix = split_folder(state, split)
        (folder / prefix).mkdir(exist_ok=True)
        for index, shard in enumerate(track.shards):
            track.shards[index] = shard._replace(file=prefix + layout.shard_name(index, len(track.shards)))
            _give_name(folder / shard.file, folder / track.shards[index].file)
    write_index(folder, final)


def write_manifest(folder: Path, state: State) -> None:
    files.replace(folder / layout.MANIFEST, _manifest_bytes(state))


def write_index(folder: Path, state: State, *, durable: bool = True) -> None:
    """
    All files but the shards. The one that `load_from_disk` looks for comes last.

    :param durable: False in a draft folder, which is synced and published as a whole
    """
    for name, data in _index_files(state):
        if durable:
            files.replace(folder / name, data)
            files.sync((folder / name).parent)
        else:
            files.write_new(folder / name, [data], durable=False)


def _index_files(state: State) -> Iterator[tuple[str, bytes]]:
    yield layout.MANIFEST, _manifest_bytes(state)
    for split, track in state.splits.items():
        assert track.features is not None
        for name, value in dataset_files(split, track.features, *listed_files(state, split)).items():
            yield split_folder(state, split) + name, files.as_json(value)
    if state.notes.is_dict:
        yield layout.DATASET_DICT, files.as_json({"splits": list(state.splits)})


def listed_files(state: State, split: str) -> tuple[list[str], list[str]]:
    """The files that `state.json` names, and what its fingerprint is made of."""
    shards = state.splits[split].shards
    digests = [shard.digest for shard in shards]
    if state.notes.view:  # `load_from_disk` would give the references in place of the rows, so it must fail
        return [VIEW_FILE], [*digests, json.dumps(state.notes.view)]
    return [shard.file.rpartition("/")[2] for shard in shards], digests


def _give_name(source: Path, target: Path) -> None:
    """By renaming, since some file systems link only within a folder."""
    try:
        os.replace(source, target)
    except FileNotFoundError:  # an earlier try has got this far
        if not target.exists():
            raise


def is_hub_name(split: str) -> bool:
    """Whether `datasets` accepts it as the name of a split."""
    return bool(re.fullmatch(r"\w+(\.\w+)*", split))


def fingerprint_of(digests: Iterable[str]) -> str:
    return xxhash.xxh3_64_hexdigest(" ".join(digests).encode())


def dataset_files(split: str, features: Features, names: Sequence[str], digests: Iterable[str]) -> dict[str, Any]:
    info = {"citation": "", "description": "", "features": features, "homepage": "", "license": ""}
    state: dict[str, Any] = {
        "_data_files": [{"filename": name} for name in names],
        # From the data, or a stale cache-*.arrow would answer a user's filter with old rows.
        "_fingerprint": fingerprint_of(digests),
        "_format_columns": None,
        "_format_kwargs": {},
        "_format_type": None,
        "_output_all_columns": False,
        "_split": split if is_hub_name(split) else None,
    }
    return {layout.INFO: info, layout.STATE: state}


def _manifest_bytes(state: State) -> bytes:
    splits = {
        split: {"features": track.features, "at": track.at.to_json(), "shards": [s.to_json() for s in track.shards]}
        for split, track in state.splits.items()
    }
    notes = {key: note for key, note in state.notes.to_json().items() if key not in _TRANSIENT_NOTES}
    body = {"format": formats.CURRENT, "notes": notes, "splits": splits}
    return json.dumps({**body, "digest": _digest(body)}).encode() + b"\n"


def _digest(body: dict[str, Any]) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(body).encode())


class BrokenManifest(OutputError):
    def __init__(self, path: Path, cause: str, detail: str) -> None:
        super().__init__(f"{path}: {detail}. `sis-datasets repair` rebuilds it from the shards")
        self.cause, self.detail = cause, detail


def read_manifest(folder: Path) -> State | None:
    path = folder / layout.MANIFEST
    try:
        return parse_manifest(path.read_bytes(), path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def parse_manifest(data: bytes, path: Path) -> State:
    try:
        body = json.loads(data)
    except ValueError as error:
        raise BrokenManifest(path, "truncated", f"the index is not whole JSON ({error})") from None
    if not isinstance(body, dict) or body.pop("digest", None) != _digest(body):
        raise BrokenManifest(path, "index edited by hand", "the index does not match its own hash")
    formats.check_readable(body["format"], path)
    state = State()
    state.notes.apply(body["notes"])
    for split, track in body["splits"].items():
        shards = [Shard.from_json(shard) for shard in track["shards"]]
        state.tracks[OUT + split] = Track(
            shards, at=Position.from_json(track["at"]), features=track["features"], done=True
        )
    return state


def check_sizes(folder: Path, state: State) -> None:
    """`load_from_disk` would take a shard that is cut between two batches for a whole one."""
    for shard in (shard for track in state.splits.values() for shard in track.shards):
        path = os.path.join(folder, shard.file)
        if not os.path.exists(path) or os.path.getsize(path) != shard.size:
            raise OutputError(f"{path} is missing or has another size. Run `sis-datasets verify`, then `repair`")
