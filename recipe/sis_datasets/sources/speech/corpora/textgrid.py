"""Praat's TextGrid. Each interval with a text is a segment, and where there are several tiers, each is a speaker."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import combinations
from typing import Any

import numpy as np
from praatio import textgrid
from praatio.utilities.errors import PraatioException

from ....errors import Ambiguous
from ...files.base import ENCODING_HINT
from .records import TextFile, TextRecord

_NOTES = re.compile(r"(?i)comment|note|event|noise|transl|gloss")
# The number of tiers, and in each tier the line after its name and its two times.
_COUNTS = re.compile(rb'(?:<exists>\s+|"(?:Interval|Text)Tier"\s+(?:\S.*\n\s*){3})(?:[a-z: ]+= *)?(\d+)\s')


def read(file: TextFile) -> Iterator[TextRecord]:
    with file.open() as stream:
        data, encoding = stream.read(), file.options.get("encoding")
        data = data.decode(encoding).encode() if encoding else data
    try:
        tiers = [tier for tier in _all_tiers(data) if isinstance(tier, textgrid.IntervalTier)]
    except (PraatioException, ValueError, IndexError) as error:
        hint = f"; {ENCODING_HINT}" if isinstance(error, UnicodeError) else ""
        yield TextRecord(problem=f"it is no whole TextGrid in Praat's text form: {error}{hint}")
        return
    wanted = file.options.get("tiers")
    wanted = [wanted] if isinstance(wanted, str) else wanted
    chosen = [tier for tier in tiers if wanted is None or any(fnmatchcase(tier.name, each) for each in wanted)]
    if not any(map(_said, chosen)):
        yield TextRecord(problem=f"no wanted tier has a text. Its tiers of intervals are {[t.name for t in tiers]}")
    if wanted is None and (pair := next((two for two in combinations(chosen, 2) if _are_parallel(*two)), None)):
        names = [tier.name for tier in pair]
        raise Ambiguous(
            f"{file.name}: the tiers {names} cover the same times, so they may describe the same speech. Choose with"
            f' tiers={names[:1]}, or set tiers="*" if each tier is a speaker'
        )
    if wanted is None and len(chosen) > 1 and (notes := [t.name for t in chosen if _NOTES.search(t.name) and _said(t)]):
        raise Ambiguous(
            f'{file.name}: the tier {notes[0]!r} may be no speaker. Name the speakers in tiers, or set tiers="*"'
        )
    for tier in chosen:
        speaker = tier.name if len(chosen) > 1 else None
        for start, end, label in _said(tier):
            yield TextRecord(0, label, start=start, end=end, speaker=speaker, more={"tier": tier.name})


def _all_tiers(data: bytes) -> Any:
    """praatio takes a path, and tells UTF-8 from UTF-16, which Praat writes by turns. It does not notice a cut."""
    with tempfile.NamedTemporaryFile() as copy:
        copy.write(data)
        copy.flush()
        tiers = textgrid.openTextgrid(copy.name, True, "silence", "rename").tiers
    stated = [int(count) for count in _COUNTS.findall(data.replace(b"\0", b""))]
    if stated != [len(tiers), *(len(tier.entries) for tier in tiers)]:
        raise ValueError("it does not have as many tiers and intervals as it states")
    return tiers


def _said(tier: Any) -> list[Any]:
    return [interval for interval in tier.entries if interval.label.strip()]


def _are_parallel(one: Any, other: Any) -> bool:
    """Whether more than half of one tier's time is also the other's."""
    ours, theirs = (np.array([interval[:2] for interval in _said(tier)]).reshape(-1, 2) for tier in (one, other))
    if not len(ours) or not len(theirs):
        return False
    lengths = np.diff(theirs).ravel()
    covered = np.stack([np.cumsum(lengths) - lengths, np.cumsum(lengths)], axis=1)  # of theirs, up to each of its times
    shared = np.diff(np.interp(ours, theirs.ravel(), covered.ravel())).sum()
    return 2 * shared > min(np.diff(ours).sum(), lengths.sum())
