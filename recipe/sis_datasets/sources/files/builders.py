"""Which builder reads which files, by their names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from ...hf.loading import is_packaged
from ...transport.source import SourceFile
from .compression import SUFFIXES
from .members import MEDIA_KINDS

WHOLE = "datasets"  # as a builder: the files cannot be told apart, so `load_dataset` reads a whole split

_BUILDERS = {
    **{extension: f"{kind.lower()}folder" for extension, kind in MEDIA_KINDS.items()},
    **dict.fromkeys(("tar", "tgz", "tbz2", "txz"), "webdataset"),
    **dict.fromkeys(("parquet", "geoparquet", "gpq"), "parquet"),
    **dict.fromkeys(("json", "jsonl", "ndjson"), "json"),
    **dict.fromkeys(("arrow", "feather"), "arrow"),
    **dict.fromkeys(("h5", "hdf5"), "hdf5"),
    **{"csv": "csv", "tsv": "csv", "txt": "text", "mds": "mds", "xml": "xml", "conll": "conll"},
    **dict.fromkeys(("zip", "pdf", "lance", "nii"), WHOLE),
}
AUDIO_CONTAINERS = ("mp4", "mkv", "mov", "3gp")  # which may hold pictures too
_EITHER = {"audiofolder": AUDIO_CONTAINERS, "videofolder": ("webm",)}
_METADATA = frozenset(f"metadata.{suffix}" for suffix in ("csv", "tsv", "jsonl", "parquet"))
# Among kinds with equally many files, the later one wins.
_RANK = ("text", "csv", "json", "arrow", "parquet", "webdataset", "imagefolder", "videofolder", "audiofolder", "mds")


def is_builder(path: str) -> bool:
    return path in _RANK or is_packaged(path)


def builder_of(url: str) -> str | None:
    if url.startswith("pipe:"):
        return "webdataset"
    return _by_suffixes(url.rpartition("/")[2].partition(".")[2])


@lru_cache(maxsize=1024)
def _by_suffixes(text: str) -> str | None:
    suffixes = text.partition("?")[0].lower().split(".")
    plain = [suffix for suffix in suffixes if suffix not in (*SUFFIXES, "br", "snappy")]
    return (_BUILDERS.get(plain[-1]) if plain else None) or _BUILDERS.get(suffixes[-1])


def belongs_to(url: str, builder: str) -> bool:
    """Some containers hold sound or pictures, and the builder's name tells which is meant."""
    return builder_of(url) == builder or url.rpartition(".")[2].lower() in _EITHER.get(builder, ())


def is_metadata(url: str) -> bool:
    return url[url.rfind("/") + 1 :].lower() in _METADATA


def likeliest_builder(files: Iterable[SourceFile]) -> str | None:
    files = list(files)
    counts = Counter(builder_of(file.url) for file in files)
    counts.pop(None, None)
    if counts["mds"] and any(file.name == "index.json" for file in files):
        return "mds"  # nested indexes can outnumber their shards
    if len(counts) > 1:
        counts.subtract(builder_of(file.url) for file in files if is_metadata(file.url))
    return max(counts, key=lambda b: (counts[b], _RANK.index(b) if b in _RANK else -1), default=None)
