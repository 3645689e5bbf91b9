"""What `sis-datasets plan` shows."""

from __future__ import annotations

from typing import Any

from ..spec import Spec
from ..transport.source import is_remote
from .buckets import assign
from .found import Found, Item, weight_of

_SPOOLED_FILES = 4  # those that download, and the one that is being read


def summarise(spec: Spec, found: Found) -> dict[str, Any]:
    everything = [file for files in found.splits.values() for file in files]
    total = sum(weight_of(file) or 0 for file in everything)
    sized = all(weight_of(file) is not None for file in everything)
    choices = {balance: _buckets(spec, found, balance) for balance in {spec.balance, "round_robin", *["size"] * sized}}
    largest = {balance: max(bucket["bytes"] for bucket in buckets) for balance, buckets in choices.items()}
    remote = sorted(_fetched_bytes(file) for file in everything if is_remote(file.url))
    exact = not callable(spec.map_opts) and spec.map_options().exact_batches
    return {
        "builder": found.builder,
        "files": len(everything),
        "bytes": total,
        "splits": {
            name: {"files": len(files), "bytes": sum(weight_of(f) or 0 for f in files)}
            for name, files in found.splits.items()
        },
        "buckets": choices[spec.balance],
        "skew": {
            b: largest[b] * spec.buckets / total - 1 if sized and total else None
            for b in dict.fromkeys(["round_robin", "size", spec.balance])
        },
        "disk": {
            "output": total,
            "spool": min(sum(remote[-_SPOOLED_FILES:]), largest[spec.balance]),
            "staging": largest[spec.balance] * ((spec.stages_bucket or exact) + (spec.num_shards not in (None, 1))),
        },
    }


def _fetched_bytes(item: Item) -> int:
    return sum(end - start for start, end in item.facts["stored"]) if item.is_part_of_archive else item.size or 0


def _buckets(spec: Spec, found: Found, balance: str) -> list[dict[str, Any]]:
    buckets: list[dict[str, Any]] = [{"bucket": i, "files": 0, "bytes": 0, "splits": {}} for i in range(spec.buckets)]
    for split, files in found.splits.items():
        for bucket, numbers in zip(buckets, assign(list(map(weight_of, files)), spec.buckets, balance)):
            bucket["splits"][split] = part = {
                "files": len(numbers),
                "bytes": sum(weight_of(files[n]) or 0 for n in numbers),
            }
            bucket.update({key: bucket[key] + count for key, count in part.items()})
    return buckets
