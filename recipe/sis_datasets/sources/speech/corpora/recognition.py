"""Tells a corpus by a bare folder or archive, where that is certain."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress

from .... import formats
from ....errors import DataError
from ....plan.found import Found
from ....transport.source import SourceFile, is_remote
from ...archives.model import is_archive
from ...base import Planning
from ...files.builders import WHOLE, builder_of, is_metadata
from .names import TRANSCRIPT_ENDINGS, is_paperwork
from .source import CORPORA, OWN, OWN_OPTIONS

log = logging.getLogger("sis_datasets")

_GLANCE = 8  # files of a tar, by which most are seen to be no published corpus


def mention_transcripts(unread: Iterable[str]) -> None:
    """For a builder that reads the media alone."""
    if texts := sorted(url for url in unread if url.lower().endswith(TRANSCRIPT_ENDINGS) and not is_paperwork(url)):
        log.warning('%d files such as %s are not read. The builder "%s" reads them', len(texts), texts[0], OWN)


def _may_recognise(files: Sequence[SourceFile]) -> bool:
    """A repo is read as `load_dataset` reads it."""
    return bool(files) and not formats.follows_0_2() and not files[0].url.startswith(("hf://", "pipe:"))


def recognised_archive(files: Sequence[SourceFile], planning: Planning) -> Found | None:
    """:param files: those that the spec names one by one"""
    if not _may_recognise(files) or not is_archive(files[0].url):
        return None
    return _planned(_inside(files[0], planning), planning, may_pair=files[0].url.lower().endswith(".zip"))


def recognised_folder(files: Sequence[SourceFile], likeliest: str, planning: Planning) -> Found | None:
    if likeliest not in ("audiofolder", "text", "csv", "json", "webdataset", WHOLE) or not _may_recognise(files):
        return None
    places = [file.url for file in files]
    if not any(builder_of(place) == "audiofolder" for place in places):
        if not (archive := next((file for file in files if is_archive(file.url)), None)):
            return None
        places += _inside(archive, planning)
        return _planned(places, planning, may_pair=archive.url.lower().endswith(".zip"))
    return _planned(places, planning, may_pair=likeliest in ("audiofolder", "text", WHOLE))


def _inside(file: SourceFile, planning: Planning) -> list[str]:
    """The places of a zip's files, or of a tar's first."""
    from ...archives.scan import first_files
    from ...archives.stored import StoredArchive
    from .descriptions import DESCRIPTIONS

    folder, names = file.url.partition("?")[0].rpartition("/")[0], list[str]()
    with suppress(DataError):  # whoever reads it tells what is wrong
        archive, glance = StoredArchive(file, planning), iter(range(_GLANCE, 0, -1))
        if archive.codec != "zip":
            names = first_files(archive, lambda name: not next(glance, 0))
        tops = "|".join(f"(?:{each.folder})/" for each in DESCRIPTIONS.values() if each.folder)
        if archive.codec == "zip" or any(re.match(tops, name) for name in names):
            names = first_files(archive, lambda name: False)
    return [f"{folder}/{name}" for name in names]


def _planned(places: Sequence[str], planning: Planning, *, may_pair: bool) -> Found | None:
    if any(is_metadata(place) and not _is_of_ljspeech(place) for place in places):
        return None
    name = _published(places) or (OWN if may_pair and _has_transcripts(places) else None)
    if not name or planning.spec.source_options.keys() - {*(OWN_OPTIONS if name == OWN else ())}:
        return None
    log.info("reading %s with the builder %r", planning.spec.path, name)
    return CORPORA[name].plan(planning)


def _is_of_ljspeech(table: str) -> bool:
    if is_remote(table) or not os.path.isfile(table):
        return "/LJSpeech-" in table
    with open(table, "rb") as stream:
        return bool(re.match(rb"(\xef\xbb\xbf)?LJ\d+-\d+\|", stream.read(32)))


def _published(places: Sequence[str]) -> str | None:
    from .descriptions import DESCRIPTIONS
    from .tree import AUDIO, TEXT

    sounds = {place.rpartition("/")[0]: place for place in places if builder_of(place) == "audiofolder"}.values()
    others = [place.removesuffix(".gz") for place in places if builder_of(place) != "audiofolder"]
    for name, about in DESCRIPTIONS.items():
        has_audio = any(about.match(AUDIO, place) and re.search(about.sign, place) for place in sounds)
        if has_audio and any(about.match(TEXT, place) for place in others):
            return name
    # The first files of a tar may be all audio or all texts. In a WebDataset, several files share a key.
    keys = [(folder, name.partition(".")[0]) for folder, _, name in (place.rpartition("/") for place in places)]
    in_tar = [place for place in places[-1:] if not os.path.exists(place) and len(set(keys)) == len(keys)]
    for name, about in DESCRIPTIONS.items():
        if about.folder and any(re.search(f"/(?:{about.folder})/", place) for place in in_tar):
            return name
    return None


def _has_transcripts(places: Collection[str]) -> bool:
    """A ``.txt`` counts if it has a clip's name."""
    stems = {_stem(place) for place in places if builder_of(place) == "audiofolder"}
    texts = (place for place in places if place.lower().endswith(TRANSCRIPT_ENDINGS))
    return bool(stems) and any(not text.lower().endswith(".txt") or _stem(text) in stems for text in texts)


def _stem(place: str) -> str:
    return place.rpartition("/")[2].partition(".")[0].casefold()
