"""
Writes a selection's buckets into a draft, and moves them into place. Whoever first creates `selection.json` decides
what the folder holds; anybody with the same result may finish the move.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

import xxhash

from .. import files, formats
from ..errors import OutputError, SpecError
from ..files.folders import finish_draft, move_into_place, sync_all
from ..outputs import Bucket
from ..outputs.bucket import Learned
from ..outputs.held import HeldShard
from ..store import blocks, layout, manifest, totals
from ..store.layout import SELECTION, is_bucket
from ..store.model import State
from .buckets import BATCH_ROWS, pool_of, write_buckets
from .selection import Selection


def check_place(root: Path, inputs: list[Path]) -> None:
    buckets = _buckets_in(root)
    for folder in inputs:
        if root.is_relative_to(folder) or any(map(folder.is_relative_to, buckets)):
            raise SpecError(f"{folder} is an input, so the view cannot go into {root}. Use another folder")
    filled = any(any(folder.iterdir()) for folder in buckets)
    other = (root / layout.PLAN).exists() or is_bucket(root) or layout.is_finished(root)
    if other or (filled and not (root / SELECTION).exists()):
        raise OutputError(f"{root} holds an output that select has not made. Use another folder")


def _buckets_in(root: Path) -> list[Path]:
    return [root / name for name in os.listdir(root) if layout.BUCKET_NAME.fullmatch(name)] if root.is_dir() else []


def publish(
    selection: Selection, concurrent: int | None, balance: str, draft: Path, root: Path, restart: bool
) -> dict[int, Path]:
    identity = _identity(selection, concurrent, balance)
    record = {"format": formats.CURRENT, "id": identity, "steps": selection.steps}
    record |= {"concurrent": concurrent, "balance": balance, "parents": selection.parents}
    folders = {bucket: root / layout.bucket_name(bucket, concurrent) for bucket in range(concurrent or 1)}
    if not restart:
        _refuse_other(root, record)
    learned = Learned()
    broken = [] if restart else [folder for folder in folders.values() if _lacks_files(Bucket(folder, None, learned))]
    if restart or broken or not all(map(layout.is_finished, folders.values())):
        write_buckets(selection, concurrent, balance, identity, draft)
        sync_all(draft)
        finish_draft(draft)
        if restart:
            _clear(root)
        files.discard(*broken)
        files.publish_once(root / SELECTION, [json.dumps(record).encode() + b"\n"], root)
        _refuse_other(root, record)
        _move_held(draft / layout.HELD, root / layout.HELD)
        for folder in folders.values():
            move_into_place(draft / folder.name, folder)
        for path in (draft / layout.BLOCK_HASHES).glob("*"):
            blocks.share(str(path), root, path.name)
        files.sync(root)
    states = {bucket: manifest.read_manifest(folder) for bucket, folder in folders.items()}
    ours = {bucket: state for bucket, state in states.items() if state and state.notes.plan == identity}
    if len(ours) < len(states):
        raise OutputError(f"{root}: another selection was written here meanwhile. Run the right one with restart")
    _write_stats(root, ours)
    files.remove_drafts(root)
    return folders


def _move_held(draft: Path, folder: Path) -> None:
    """Before the buckets that need them. A rerun brings back those that were lost."""
    if draft.exists() and not move_into_place(draft, folder):
        for path in draft.iterdir():
            if not (folder / path.name).exists() or path.suffix == ".json":
                os.replace(path, folder / path.name)
        files.sync(folder)


def _lacks_files(bucket: Bucket) -> bool:
    """Of a bucket that this very selection has written, and can thus write again."""
    if not is_bucket(bucket.folder) and not layout.is_finished(bucket.folder):
        return False
    try:
        bucket.check_whole()
    except OutputError:
        return True
    return not bucket.is_ours


def _identity(selection: Selection, concurrent: int | None, balance: str) -> str:
    """Equal for two runs with the same rows in the same places, also where release 0.2.0 has made the first."""
    digest = xxhash.xxh3_64(json.dumps([concurrent, selection.is_dict, selection.steps]).encode())
    if balance != "rows":
        digest.update(balance.encode())
    for name, rows in selection.splits.items():
        pool = pool_of(rows)
        held = [(shard.content, shard.stamp, shard.columns, _label(shard)) for shard in pool.resolver.shards]
        digest.update(json.dumps([name, pool.features, held]).encode())
        has_ids = any(part.bucket.state.notes.corpora for part in pool.split.parts)
        if has_ids:
            digest.update(json.dumps(pool.split.corpora).encode())
        for first in range(0, len(rows), BATCH_ROWS):
            numbers = rows.numbers[first : first + BATCH_ROWS]
            digest.update(pool.references[:, numbers].tobytes())
            if has_ids:
                digest.update(pool.corpus_numbers(numbers).tobytes() + pool.repeats(numbers).tobytes())
    return digest.hexdigest()


def _label(shard: HeldShard) -> str:
    return "".join(f"{value}/" for _, value in shard.constants)


def _refuse_other(root: Path, record: dict[str, Any]) -> None:
    found = files.read_json(root / SELECTION)
    if found is None or found["id"] == record["id"]:
        return
    found.setdefault("balance", "rows")
    changed = [
        f"{key} was {found[key]} and is now {record[key]}"
        for key in ("steps", "concurrent", "balance", "parents")
        if found[key] != record[key]
    ]
    cause = "; ".join(changed) or "its input was made again, or the split or what a function returns has changed"
    raise SpecError(f"{root} holds another selection: {cause}. Add --restart (restart=True), or use another folder")


def _clear(root: Path) -> None:
    (root / layout.STATS).unlink(missing_ok=True)
    for folder in _buckets_in(root):
        files.discard(folder)
    files.discard(root / layout.BLOCK_HASHES, root / layout.HELD)
    (root / SELECTION).unlink(missing_ok=True)


def _write_stats(root: Path, states: dict[int, State]) -> None:
    stats = totals.of_output(states)
    files.replace_json(root / layout.STATS, stats)
    for split, sums in stats["splits"].items():
        hours = f", {sums['hours']:,.3f} hours" if "hours" in sums else ""
        print(f"{split}: {sums['rows']:,} rows{hours}", file=sys.stderr, flush=True)
