"""Measures a batch's texts."""

from __future__ import annotations

import unicodedata
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...columns import buffers
from .facts import BLANK, COMPOSED, DECOMPOSED, LOWER, UPPER, Group, RowFacts, hashes

MARKERS = r"<[^<>]*>|\[[^\[\]]*\]"  # such as <unk> and [NOISE], whose letter case says nothing
_UPPER_CASE, _LOWER_CASE = r"\p{Lu}", r"[^\P{Ll}ß]"  # upper-case German keeps its ß


def measure(facts: RowFacts, rows: slice, texts: pa.Array) -> None:
    values = texts.to_pylist()
    blank = np.fromiter((not text or text.isspace() for text in values), bool, len(values))
    facts.text[rows] = np.where(blank, 0, hashes(values))
    facts.characters[rows] = np.where(blank, 0, buffers.values_of(pc.utf8_length(texts).cast(pa.int32()), np.int32))
    marks = np.where(blank, BLANK, _letter_cases(texts))
    for row in np.flatnonzero(~blank & ~_mask(pc.string_is_ascii(texts))).tolist():
        composed, decomposed = (not unicodedata.is_normalized(form, values[row]) for form in ("NFD", "NFC"))
        marks[row] |= COMPOSED * composed | DECOMPOSED * decomposed
    facts.marks[rows] |= marks.astype(np.uint16)
    with facts.lock:
        facts.blanks.update(values[row] for row in np.flatnonzero(blank).tolist())


def _mask(answers: pa.Array) -> np.ndarray:
    return buffers.unpack(answers, 1)


def _letter_cases(texts: pa.Array) -> np.ndarray:
    data = _bytes_of(texts)
    if b"<" in data or b"[" in data:
        texts = pc.replace_substring_regex(texts, MARKERS, "")
    upper, lower = (_mask(pc.match_substring_regex(texts, letter)) for letter in (_UPPER_CASE, _LOWER_CASE))
    return UPPER * upper | LOWER * lower


def _bytes_of(texts: pa.Array) -> bytes:
    offsets = buffers.offsets_of(texts)
    return bytes(memoryview(texts.buffers()[2] or b"")[offsets[0] : offsets[-1]])


def tally(facts: RowFacts, group: Group, texts: pa.Array, *, held_out: bool, training: bool) -> None:
    """The held-out splits must have been tallied before a training split is."""
    texts = texts.drop_null()
    alphabet = _alphabet(_bytes_of(texts))
    words: Any = ()
    if held_out:
        counted = pc.utf8_split_whitespace(texts).flatten().value_counts()
        words = Counter(dict(zip(counted.field("values").to_pylist(), counted.field("counts").to_pylist())))
        del words[""]
    elif training and facts.unseen:
        words = pc.utf8_split_whitespace(texts).flatten().unique().to_pylist()
    with facts.lock:
        facts.alphabets[group].update(alphabet)
        if held_out:
            facts.words[group].update(words)
            facts.unseen.update(words)
        else:
            facts.unseen.difference_update(words)


def _alphabet(data: bytes) -> dict[str, int]:
    points = (
        np.frombuffer(data, np.uint8) if data.isascii() else np.frombuffer(data.decode().encode("utf-32-le"), "<u4")
    )
    counts = np.bincount(points)
    return {chr(point): int(counts[point]) for point in np.flatnonzero(counts).tolist()}
