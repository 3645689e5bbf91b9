"""A spec's `path`, `name` and `load_dataset_opts` to files by split, as `load_dataset` would find them."""

from __future__ import annotations

import logging
import os
import re
import tempfile
from collections.abc import Callable
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from ..columns.features import NULL, STRING
from ..errors import DataError, NotFound, SpecError
from ..plan import selection
from ..plan.card import Config, read_config
from ..plan.found import WHOLE, Found, builder_of, is_builder, is_metadata, likeliest_builder
from ..plan.listing import Lister, join
from ..plan.patterns import by_split, infer_splits, is_glob
from ..spec import Spec
from ..store.layout import SPLIT_NAME
from ..transport.reader import Download
from ..transport.source import SourceFile, is_remote
from ..transport.spool import Spool
from ..transport.stream import RangeFile
from . import saved
from .files import csv, folder_plan, parquet, registry
from .files.base import Reading

log = logging.getLogger("sis_datasets")
GENERAL_OPTS = ("data_files", "data_dir", "split", "revision", "features", "columns", "streaming")
_SURVEY_BYTES = 64 << 20


def builder_options(spec: Spec) -> dict[str, Any]:
    return {key: value for key, value in spec.load_opts.items() if key not in GENERAL_OPTS}


def resolve(spec: Spec, lister: Lister) -> Found:
    found = _find(spec, lister)
    split = spec.load_opts.get("split")
    if not found.is_dict and split and {part.name for part in selection.parse(split)} == {"train"}:
        found.splits = {"train": next(iter(found.splits.values()))}  # a lone dataset answers to the default name
    found.splits = {name: found.splits[name] for name in selection.needed(split, list(found.splits), spec.path)}
    if odd := [name for name in found.splits if not SPLIT_NAME.fullmatch(name)]:
        raise SpecError(f"{odd[0]!r} cannot be a split's name, which becomes a folder's")
    if "revision" in spec.load_opts and not lister.used_hub:
        raise SpecError(f"revision applies to Hub repos only, and {spec.path} names none")
    if found.builder in registry.FORMATS:
        registry.check_options(found.builder, builder_options(spec))
    options = {**found.options, **builder_options(spec)}
    with tempfile.TemporaryDirectory() as scratch:
        spool = Spool(lister.client, Path(scratch))
        if found.builder in registry.MEDIA_FOLDERS:
            folder_plan.attach(found, options, lambda file: spool.fetch(file).path)
        found.splits = {name: files[: spec.max_files] for name, files in found.splits.items()}
        if found.builder == "csv":
            _agree_on_text(found, options)
        if split:
            selection.select(found, split, _counter(found, options, lister, spool))
    return found


def _find(spec: Spec, lister: Lister) -> Found:
    path, options = spec.path, spec.load_opts
    data_files, data_dir = options.get("data_files"), options.get("data_dir")
    if is_builder(path):
        if data_files is None and data_dir is None:
            raise SpecError(f"the builder {path!r} needs data_files or data_dir")
        base = lister.pinned(join(os.getcwd(), data_dir or "."))
        return _files(spec, lister, base, Config(data_files and by_split(data_files)), path)
    location = join(os.getcwd(), path)
    is_folder = os.path.isdir(location) or (is_remote(path) and not builder_of(path) and not re.search("[*{]", path))
    if not is_remote(path) and not os.path.exists(location) and re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", path):
        if builder_of(path) and os.path.isdir(os.path.dirname(location)):
            raise NotFound(f"{location}: no such file")
        location, is_folder = f"hf://datasets/{path}/", True
    if not is_folder:
        if data_files or data_dir or spec.name:
            raise SpecError(f"{path} is not a folder or a repo, so name, data_files and data_dir do not apply")
        found = _files(spec, lister, "", Config({"train": [location]}), None)
        found.is_dict = not (found.builder == "arrow" and not is_glob(path))
        return found
    base = lister.pinned(location)
    if data_files is not None:
        return _files(spec, lister, join(base, data_dir or ""), Config(by_split(data_files)), None)
    if not data_dir and not base.startswith("hf://") and (stored := saved.find_saved(lister, base)):
        if spec.name:
            raise SpecError(f"{path} is a saved dataset, which has no config {spec.name!r}")
        return stored
    card = join(base, "README.md")
    config = Config() if data_dir and not spec.name else read_config(lister.text(card), spec.name, card)
    config = config._replace(data_files=None) if data_dir else config
    return _files(spec, lister, join(base, data_dir or config.data_dir or ""), config, None)


def _files(spec: Spec, lister: Lister, base: str, config: Config, builder: str | None) -> Found:
    if config.data_files:
        names = selection.needed(spec.load_opts.get("split"), list(config.data_files), spec.path)
        patterns = {name: [join(base, pattern) for pattern in config.data_files[name]] for name in names}
        if builder in (None, "arrow") and (found := _saved_folders(lister, patterns)):
            return found
        if builder == "mds":
            patterns = {name: [_index_pattern(p) for p in given] for name, given in patterns.items()}
        splits = lister.find_all(patterns)
    else:
        splits = _whole_folder(lister, base, builder)
    everything = list(chain.from_iterable(splits.values()))
    chosen = builder or likeliest_builder(everything) or WHOLE
    if chosen == "mds":
        splits = {name: _mds_shards(lister, files) for name, files in splits.items()}
    elif builder is None or not config.data_files or chosen in registry.MEDIA_FOLDERS:
        if chosen in registry.MEDIA_FOLDERS and any(file.url.lower().endswith(".zip") for file in everything):
            chosen = WHOLE
        splits = {name: _of_builder(files, chosen) for name, files in splits.items()}
    if chosen == WHOLE or (chosen not in registry.FORMATS and chosen.endswith(("folder", "lance"))):
        return _whole(spec, base, list(splits))
    if empty := [name for name, files in splits.items() if not files and chosen != "mds"]:
        raise NotFound(f"{spec.path}: the split {empty[0]} has no {chosen} file")
    known = registry.FORMATS[chosen].options if chosen in registry.FORMATS else ()
    if unused := sorted(config.options.keys() - {*known, "description", "version"}):
        log.warning("%s: the card's options %s do not apply here", spec.path, unused)
    return Found(chosen, splits, {k: v for k, v in config.options.items() if k in known}, config.features)


def _saved_folders(lister: Lister, patterns: dict[str, list[str]]) -> Found | None:
    """`data_files` that lists earlier outputs, such as the buckets of another job."""
    splits: dict[str, list[SourceFile]] = {}
    for name, given in patterns.items():
        for folder in given:
            if not os.path.isdir(folder) or not (found := saved.find_saved(lister, folder)):
                return None
            if len(found.splits) > 1:
                raise SpecError(f"{folder} holds the splits {list(found.splits)}. Name the folder of one")
            splits.setdefault(name, []).extend(*found.splits.values())
    return Found("arrow", splits)


def _whole_folder(lister: Lister, base: str, builder: str | None) -> dict[str, list[SourceFile]]:
    if base.startswith(("http://", "https://")):
        return {"train": saved.mds_files(lister, join(base, "index.json"))}  # HTTP cannot list
    pattern = join(base, "**") if is_remote(base) else base
    files = lister.find_all({"": [pattern]})[""]
    chosen = builder or likeliest_builder(files)
    if chosen == "mds":
        files = _mds_shards(lister, files)
    elif chosen in registry.FORMATS and not any(file.url.lower().endswith(".zip") for file in files):
        files = _of_builder(files, chosen)  # first, so that an eval.py makes no split
    skip = len(base.rstrip("/")) + 1
    splits = infer_splits([file.url[skip:] for file in files])
    shared = [file for file in files if is_metadata(file.url) and "/" not in file.url[skip:]] if len(splits) > 1 else []
    if shared:
        raise SpecError(
            f"{shared[0].url} lies above the splits {list(splits)}. Give data_files='**', or a file per split"
        )
    if (left := len(files) - len({i for found in splits.values() for i in found})) > 0:
        log.warning("%s: %d files belong to none of the splits %s and are left out", base, left, list(splits))
    return {name: [files[i] for i in indices] for name, indices in splits.items()}


def _index_pattern(pattern: str) -> str:
    return pattern if not is_remote(pattern) or builder_of(pattern) or is_glob(pattern) else join(pattern, "index.json")


def _mds_shards(lister: Lister, files: list[SourceFile]) -> list[SourceFile]:
    indexes = saved.outermost([file.url for file in files if file.name == "index.json"])
    if indexes:
        return [shard for index in indexes for shard in saved.mds_files(lister, index)]
    return [file for file in files if file.extra or builder_of(file.url) == "mds"]


def _of_builder(files: list[SourceFile], builder: str) -> list[SourceFile]:
    if builder not in registry.FORMATS:
        return [file for file in files if builder_of(file.url) in (builder, None)] or files
    folder = builder in registry.MEDIA_FOLDERS
    kept = [file for file in files if builder_of(file.url) == builder or (folder and is_metadata(file.url))]
    unread = {file.url for file in files} - {file.url for file in kept} if len(kept) < len(files) else ()
    if others := sorted(filter(builder_of, unread)):
        log.warning("%d files are not %s files and are left out, such as %s", len(others), builder, others[0])
    return kept


def _whole(spec: Spec, base: str, splits: list[str]) -> Found:
    if spec.buckets > 1 or spec.max_files:
        raise SpecError(
            f"{spec.path}: only `datasets` can read these files, and only all at once. Leave out concurrent and"
            " max_files, or name a builder with data_files"
        )
    commit = re.match(r"hf://datasets/[^@]+@(\w+)", base)
    options = {"revision": commit[1]} if commit else {}
    return Found(WHOLE, {name: [SourceFile(base or spec.path, extra={"split": name})] for name in splits}, options)


def _agree_on_text(found: Found, options: dict[str, Any]) -> None:
    """CSV has no types, so a column that is text in one file is text in all. Large inputs must declare that."""
    files = [file for files in found.splits.values() for file in files]
    if len(files) < 2 or any(is_remote(file.url) for file in files) or sum(f.size or 0 for f in files) > _SURVEY_BYTES:
        return
    kinds: dict[str, set[str]] = {}
    for file in files:
        try:
            surveyed = csv.survey(Reading(file.url, file, options))
        except (DataError, OSError, UnicodeError, pa.ArrowException, EOFError):
            continue  # reported by the bucket that reads it
        for name, feature in surveyed[2].items() if surveyed else ():
            if feature != NULL:
                kinds.setdefault(name.lower(), set()).add(feature["dtype"].replace("float", "int"))
    found.options["text_columns"] = [name for name, seen in kinds.items() if len(seen) > 1 or STRING["dtype"] in seen]


def _counter(found: Found, options: dict[str, Any], lister: Lister, spool: Spool) -> selection.Count:
    @cache
    def from_footer(url: str, size: int) -> int | None:
        try:
            return parquet.count_rows(
                RangeFile(Download(lister.client, url, size).read, size) if is_remote(url) else url
            )
        except pa.ArrowInvalid:
            return None

    def count(file: SourceFile, must: bool) -> int | None:
        if "filters" not in options:
            if "samples" in (file.extra or {}) or found.builder in registry.MEDIA_FOLDERS:
                return (file.extra or {}).get("samples", 1)
            if found.builder == "parquet" and file.size and (rows := from_footer(file.url, file.size)) is not None:
                return rows
        if not must:
            return None
        if found.builder not in registry.FORMATS:
            raise SpecError(f"{found.builder} files cannot be sliced by percent or from the end. Give row numbers")
        read: Callable[..., Any] = registry.FORMATS[found.builder].read
        total = sum(
            map(len, registry.read_file(read, Reading(spool.fetch(file).path, file, {**options, **found.options})))
        )
        spool.release(file)
        return total

    return count
