"""Tells a corpus by a bare folder or archive, where that is certain."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import count

from .... import formats
from ....errors import DataError, SpecError
from ....plan.found import Found
from ....transport.source import SourceFile, is_remote
from ...archives.model import is_archive, without_query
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
    return _planned(_by_archive(files[0], [], planning), planning)


def recognised_folder(files: Sequence[SourceFile], likeliest: str, planning: Planning) -> Found | None:
    if likeliest not in ("audiofolder", "text", "csv", "json", "webdataset", WHOLE) or not _may_recognise(files):
        return None
    places = [file.url for file in files]
    if any(builder_of(place) == "audiofolder" for place in places):
        return _planned(_by_places(places, may_pair=likeliest in ("audiofolder", "text", WHOLE)), planning)
    archive = next((file for file in files if is_archive(file.url)), None)
    return _planned(_by_archive(archive, places, planning), planning) if archive else None


def _planned(builder: str | None, planning: Planning) -> Found | None:
    if not builder or planning.spec.source_options.keys() - {*(OWN_OPTIONS if builder == OWN else ())}:
        return None
    log.info("reading %s with the builder %r", planning.spec.path, builder)
    return CORPORA[builder].plan(planning)


def _by_archive(file: SourceFile, beside: list[str], planning: Planning) -> str | None:
    """By all files of a zip, or the first of a tar. A tar with a text for each clip is a WebDataset."""
    from ...archives.scan import FIRST_BYTES, FIRST_FILES, first_files
    from ...archives.stored import StoredArchive
    from .descriptions import DESCRIPTIONS

    try:
        archive, counted = StoredArchive(file, planning), count(1)
        if not archive.codec and not archive.has_ranges:  # a look would take a whole download
            return None
        names = first_files(archive, lambda name: archive.codec != "zip" and next(counted) == _GLANCE)
        top = names[0].partition("/")[0] if names else ""
        by_top = next((name for name, about in DESCRIPTIONS.items() if about.is_folder(top)), None)
        names = first_files(archive, lambda name: False) if by_top and archive.codec != "zip" else names
    except DataError:  # whoever reads it tells what is wrong
        return None
    folder = without_query(file.url).rpartition("/")[0]
    if found := _by_places([*beside, *(f"{folder}/{name}" for name in names)], may_pair=archive.codec == "zip"):
        return found
    # The first files may be all audio or all texts. In a WebDataset, several files share a key.
    keys = {(os.path.dirname(name), _stem(name)) for name in names}
    is_part = archive.codec != "zip" and (len(names) > FIRST_FILES or (file.size or 0) > FIRST_BYTES)
    return by_top if is_part and len(keys) == len(names) else None


def _by_places(places: Sequence[str], *, may_pair: bool) -> str | None:
    if any(is_metadata(place) and not _is_of_ljspeech(place) for place in places):
        return None
    return _published(places) or (OWN if may_pair and _has_transcripts(places) else None)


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
        own = [place for place in sounds if about.match(AUDIO, place) and re.search(about.sign, place)]
        if own and any(about.match(TEXT, place) for place in others):
            # Other audio beside the corpus's folder would be left out.
            if all(any(map(about.is_folder, place.split("/"))) for place in {*sounds} - {*own}):
                return name
            raise SpecError(
                f"{os.path.dirname(own[0])} is of the corpus {name!r}, and other audio lies beside that. Give that"
                f' name, "{OWN}" or "audiofolder" as the builder, with data_dir'
            )
    return None


def _has_transcripts(places: Collection[str]) -> bool:
    """A ``.txt`` counts if it has a clip's name."""
    stems = {_stem(place) for place in places if builder_of(place) == "audiofolder"}
    texts = (place for place in places if place.lower().endswith(TRANSCRIPT_ENDINGS))
    return bool(stems) and any(not text.lower().endswith(".txt") or _stem(text) in stems for text in texts)


def _stem(place: str) -> str:
    return place.rpartition("/")[2].partition(".")[0].casefold()
