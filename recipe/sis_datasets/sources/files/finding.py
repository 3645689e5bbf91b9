"""A spec's `path`, `name` and `load_dataset_opts` to files by split, as `load_dataset` would find them."""

from __future__ import annotations

import logging
import os
import re
from collections import Counter
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import chain
from typing import Any

from ...errors import DataError, NotFound, SpecError
from ...hf.loading import is_known_ending
from ...plan import selection
from ...plan.card import Card, Config
from ...plan.downloads import check_whole
from ...plan.found import Found
from ...plan.listing import Lister, join
from ...plan.patterns import by_split, infer_splits, is_glob
from ...spec import Spec
from ...transport.source import ItemFacts, SourceFile, is_remote
from ..base import Planning
from ..speech.corpora.recognition import mention_transcripts, recognised_archive, recognised_folder
from . import by_card, options, saved, zips
from .builders import WHOLE, belongs_to, builder_of, is_builder, is_metadata, likeliest_builder
from .folder_plan import ALL_FOLDERS, MEDIA_FOLDERS
from .formats import SOURCES

log = logging.getLogger("sis_datasets")
_ZIP = (".zip", ".ZIP")


def find(planning: Planning) -> Found:
    spec, lister = planning.spec, planning.lister
    path, data_files, data_dir = spec.path, spec.load_opts.get("data_files"), spec.load_opts.get("data_dir")
    if is_builder(path):
        if data_files is None and data_dir is None:
            raise SpecError(f"the builder {path!r} needs data_files or data_dir")
        base = lister.pinned(join(os.getcwd(), data_dir or "."))
        return _files(planning, base, Config(data_files and by_split(data_files)), path)
    location = join(os.getcwd(), path)
    is_folder = os.path.isdir(location) or (is_remote(path) and not builder_of(path) and not re.search("[*{]", path))
    if not is_remote(path) and not os.path.exists(location) and re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", path):
        if builder_of(path) and os.path.isdir(os.path.dirname(location)):
            raise NotFound(f"{location}: no such file")
        location, is_folder = f"hf://datasets/{path}/", True
    if not is_folder:
        if data_files or data_dir or spec.name:
            raise SpecError(f"{path} is not a folder or a repo, so name, data_files and data_dir do not apply")
        found = _files(planning, "", Config({"train": [location]}), None)
        found.is_dict = not (found.builder == "arrow" and not is_glob(path))
        return found
    base = lister.pinned(location)
    if data_files is not None:
        config = Config() if base.startswith("http") else Card(lister, base).for_other_files(spec.name)
        return _files(planning, join(base, data_dir or ""), config._replace(data_files=by_split(data_files)), None)
    if not data_dir and not base.startswith("hf://") and (stored := saved.find_saved(lister, base)):
        if spec.name:
            raise SpecError(f"{path} is a saved dataset, which has no config {spec.name!r}")
        return stored
    if data_dir and not spec.name and base.startswith("http"):
        return _files(planning, join(base, data_dir), Config(), None)
    card = Card(lister, base)
    config = card.for_other_files(None) if data_dir and not spec.name else card.config(spec.name)
    config = config._replace(data_files=None, rows={}) if data_dir else config
    return _files(planning, join(base, data_dir or config.data_dir or ""), config, None)


def _files(planning: Planning, base: str, config: Config, builder: str | None) -> Found:
    spec, lister = planning.spec, planning.lister
    if config.data_files:
        names = selection.needed(spec.load_opts.get("split"), list(config.data_files), spec.path)
        patterns = {name: [join(base, pattern) for pattern in config.data_files[name]] for name in names}
        if builder in (None, "arrow") and (found := _saved_folders(lister, patterns)):
            return found
        if builder == "mds":
            patterns = {name: [_index_pattern(p) for p in given] for name, given in patterns.items()}
        splits = lister.find_all(patterns, lenient=config.files_from_card)
        files = list(chain.from_iterable(splits.values()))
        if config.files_from_card and not is_remote(base):
            paths, globs = [file.url for file in files], list(chain.from_iterable(patterns.values()))
            check_whole(base, paths, paths, lambda path: any(fnmatchcase(path, pattern) for pattern in globs))
        named = builder or _likeliest(files, planning)
        if not builder and not config.files_from_card and (found := recognised_archive(files, planning)):
            return found
        chosen = named or _by_options({**config.options, **spec.source_options})
        sifted = (builder is not None or not named) and chosen not in MEDIA_FOLDERS
    elif base.startswith(("http://", "https://")):  # HTTP cannot list
        splits, chosen, sifted = {"train": _indexed(lister, join(base, "index.json"))}, "mds", True
    else:
        files = lister.find_all({"": [join(base, "**") if is_remote(base) else base]})[""]
        chosen = builder or _likeliest(files, planning) or WHOLE
        if not builder and (found := recognised_folder(files, chosen, planning)):
            return found
        splits, sifted = _whole_folder(planning, base, files, chosen)
    if chosen == "mds":
        splits = {name: _mds_shards(lister, files) for name, files in splits.items()}
    elif not sifted:
        splits = {name: _of_builder(files, chosen) for name, files in splits.items()}
    if chosen == WHOLE or (chosen not in SOURCES and chosen.endswith(("folder", "lance"))):
        return _whole(spec, base, splits)
    if empty := [name for name, files in splits.items() if not files and chosen != "mds"]:
        raise NotFound(f"{spec.path}: the split {empty[0]} has no {chosen} file")
    own = by_card.options_of(config.options, chosen, spec.path)
    if chosen == "parquet" and not is_remote(base):
        by_card.check_rows(base, splits, config.rows, spec.load_opts.get("split"))
    if chosen in MEDIA_FOLDERS and len(splits) > 1:
        clips = (file.url for files in splits.values() for file in files if belongs_to(file.url, chosen))
        own[ALL_FOLDERS] = sorted({url.rpartition("/")[0] for url in clips})
    return Found(chosen, splits, own, config.features)


def _by_options(given: dict[str, Any]) -> str:
    """The builder for files whose names do not tell it."""
    return "csv" if given.keys() & ({*options.CSV} - {*options.TEXT}) else WHOLE


def _likeliest(files: list[SourceFile], planning: Planning) -> str | None:
    """Zips of media are a media folder."""
    chosen = likeliest_builder(files)
    archive = next((file for file in files if zips.is_zip(file.url)), None) if chosen == WHOLE else None
    with suppress(DataError):
        inner = archive and likeliest_builder(zips.members(archive, planning))
        if inner in MEDIA_FOLDERS:
            return inner
    return chosen


def _saved_folders(lister: Lister, patterns: dict[str, list[str]]) -> Found | None:
    """`data_files` that lists earlier outputs, such as the buckets of another job."""
    joined = Found("arrow", {})
    for name, given in patterns.items():
        for folder in given:
            if not os.path.isdir(folder) or not (found := saved.find_saved(lister, folder)):
                return None
            if len(found.splits) > 1:
                raise SpecError(f"{folder} holds the splits {list(found.splits)}. Name the folder of one")
            joined.splits.setdefault(name, []).extend(*found.splits.values())
            joined.of_outputs |= found.of_outputs
    return joined


def _whole_folder(
    planning: Planning, base: str, files: list[SourceFile], chosen: str
) -> tuple[dict[str, list[SourceFile]], bool]:
    """The files by split, and whether those of other builders are left out already."""
    lister, listed = planning.lister, files
    sifted = chosen in MEDIA_FOLDERS or (chosen in SOURCES and not any(file.url.endswith(_ZIP) for file in files))
    if chosen == "mds":
        files = _mds_shards(lister, files)
    elif sifted:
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
    found = {name: [files[i] for i in indices] for name, indices in splits.items()}
    if not is_remote(base):
        split = planning.spec.load_opts.get("split")
        wanted = {part.name for part in selection.parse(split)} & found.keys() if split else set()
        paths = [file.url for name in wanted or found for file in found[name]]
        check_whole(base, paths, (file.url for file in listed), lambda path: True)
    return found, sifted


def _index_pattern(pattern: str) -> str:
    return pattern if not is_remote(pattern) or builder_of(pattern) or is_glob(pattern) else join(pattern, "index.json")


def _mds_shards(lister: Lister, files: list[SourceFile]) -> list[SourceFile]:
    indexes = saved.outermost([file.url for file in files if file.name == "index.json"])
    if indexes:
        return [shard for index in indexes for shard in _indexed(lister, index)]
    return [file for file in files if file.extra or builder_of(file.url) == "mds"]


def _indexed(lister: Lister, index: str) -> list[SourceFile]:
    shards = saved.mds_files(lister, index)
    for url, count in Counter(shard.url for shard in shards).most_common(1):
        if count > 1:
            raise DataError(f"{index} lists {url} {count} times. Run `sis-datasets repair` on its folder")
    return shards


def _of_builder(files: list[SourceFile], builder: str) -> list[SourceFile]:
    if builder not in SOURCES:
        return [file for file in files if builder_of(file.url) in (builder, None)] or files
    folder = builder in MEDIA_FOLDERS
    kept = [f for f in files if belongs_to(f.url, builder) or (folder and (is_metadata(f.url) or zips.is_zip(f.url)))]
    unread = {file.url for file in files} - {file.url for file in kept} if len(kept) < len(files) else ()
    if builder in ("audiofolder", "videofolder"):
        mention_transcripts(unread)
    if others := sorted(filter(builder_of, unread)):
        log.warning("%d files are not %s files and are left out, such as %s", len(others), builder, others[0])
    return kept


def _whole(spec: Spec, base: str, splits: dict[str, list[SourceFile]]) -> Found:
    files = list(chain.from_iterable(splits.values()))
    if files and not any(builder_of(file.url) or is_known_ending(file.url) for file in files):
        raise SpecError(
            f"{files[0].url}: its name does not tell its format. Name a builder such as 'csv', 'json' or 'text', with"
            " the file in data_files. A table is also known by an option of its own, such as delimiter"
        )
    if spec.buckets > 1 or spec.max_files:
        raise SpecError(
            f"{spec.path}: only `datasets` can read these files, and only all at once. Leave out concurrent and"
            " max_files, or name a builder with data_files"
        )
    commit = re.match(r"hf://datasets/[^@]+@(\w+)", base)
    pinned = {"revision": commit[1]} if commit else {}
    extras = {
        name: ItemFacts(split=name, files=[f.url for f in splits[name] if not is_remote(f.url)]) for name in splits
    }
    return Found(WHOLE, {name: [SourceFile(base or spec.path, extra=extra)] for name, extra in extras.items()}, pinned)
