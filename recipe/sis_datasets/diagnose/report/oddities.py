"""Rows whose text or audio is unusable, or unlike that of most rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np

from . import facts as marks
from .clips import FULL, FULL_SHARE, QUIET
from .facts import RowFacts
from .finding import Finding, Remedy, of_rows, value_of
from .parts import Parts
from .texts import MARKERS

# Against the median speed of the row's corpus. The slack spares short clips, whose speed varies most.
_FASTER, _SLACK_CHARACTERS, _SLOWER, _SLACK_SECONDS = 3, 10, 4, 2
_SHORTEST_CASED = 4  # "OK" and "no" fit into ordinary text


def findings(parts: Parts, facts: RowFacts) -> Iterator[Finding]:
    if "text" in parts.columns:
        column = parts.columns["text"]
        blanks = sorted(facts.blanks, key=repr)
        step = Remedy(f"Filter([({column!r}, 'not in', {blanks!r})])")
        yield from of_rows("empty texts", facts.marked(marks.BLANK), "The text is null, empty or white space.", step)
        yield from _speeds(parts, facts, value_of(column))
        yield from _letter_case(facts, value_of(column))
        yield from _unicode_forms(facts, value_of(column))
    if "audio" in parts.columns:
        yield from _unusable_audio(parts, facts, parts.columns["audio"])
        yield from _mixed_audio(facts, parts.columns["audio"])


def _speeds(parts: Parts, facts: RowFacts, text: str) -> Iterator[Finding]:
    characters, seconds = facts.characters, facts.seconds
    if "duration" in parts.columns:
        length, where = value_of(parts.columns["duration"]), "choose"
    else:
        audio = value_of(parts.columns.get("audio", ""))
        length, where = f"len({audio}['array']) / {audio}['sampling_rate']", "map_func"
    groups = facts.grouped(range(parts.rows))
    for number, rows in groups.items():
        rows = rows[(characters[rows] > 0) & (seconds[rows] >= 0)]
        audible = rows[seconds[rows] > 0]
        if not len(audible):
            continue
        speed = float(f"{np.median(characters[audible] / seconds[audible]):.3g}")
        corpus = facts.corpora.values[number]
        usual = f"The median is {speed:g} characters per second" + (f" in {corpus}" if corpus else "")
        other = [f"if row.get('corpus', {corpus!r}) != {corpus!r}:", "    return True"] if len(groups) > 1 else []
        head = [*other, f"text, seconds = {text}, {length}", "if not text or seconds is None:", "    return True"]
        wrong = np.zeros(parts.rows, bool)

        wrong[rows] = characters[rows] > _FASTER * speed * seconds[rows] + _SLACK_CHARACTERS
        test = f"return len(text) <= {_FASTER} * {speed} * seconds + {_SLACK_CHARACTERS}"
        step = Remedy.keeping("not_too_long", *head, test, where=where)
        yield from of_rows("text too long", wrong, f"{usual}, and these have over {_FASTER} times that.", step)

        wrong[rows] = seconds[rows] > _SLOWER * characters[rows] / speed + _SLACK_SECONDS
        test = f"return seconds <= {_SLOWER} * len(text) / {speed} + {_SLACK_SECONDS}"
        step = Remedy.keeping("not_too_short", *head, test, where=where)
        yield from of_rows("text too short", wrong, f"{usual}, and these have under 1/{_SLOWER} of that.", step)


def _letter_case(facts: RowFacts, text: str) -> Iterator[Finding]:
    both = marks.UPPER | marks.LOWER
    cases = facts.marks & both
    counts = {case: np.count_nonzero(cases == case) for case in (marks.LOWER, both, marks.UPPER, 0)}
    counts[0] -= np.count_nonzero(facts.characters == 0)
    usual = max(counts, key=counts.__getitem__)
    if not usual:  # a script without case, in which foreign words keep theirs
        return
    wrong = (cases != usual) & (cases != 0)
    style, test = {
        marks.LOWER: ("lower case", "return not any(map(str.isupper, letters))"),
        marks.UPPER: ("upper case", "return not any(map(str.islower, letters))"),
        both: ("both cases", f"return len(text) < {_SHORTEST_CASED} or not (letters.isupper() or letters.islower())"),
    }[usual]
    if usual == both:
        wrong &= facts.characters >= _SHORTEST_CASED
    lines = "import re", f"text = {text} or ''", f"letters = re.sub(r'{MARKERS}|ß', '', text)", test
    detail = f"Most texts are in {style}, and these are not."
    yield from of_rows("mixed letter case", wrong, detail, Remedy.keeping("usual_case", *lines))


def _unicode_forms(facts: RowFacts, text: str) -> Iterator[Finding]:
    composed, decomposed = facts.marked(marks.COMPOSED), facts.marked(marks.DECOMPOSED)
    if composed.any() and decomposed.any():
        usual, wrong = ("NFC", decomposed) if decomposed.sum() <= composed.sum() else ("NFD", composed)
        test = f"return unicodedata.is_normalized({usual!r}, {text} or '')"
        detail = f"Most texts are in {usual}. In these, the same letter is made of other code points."
        yield from of_rows(
            "mixed Unicode forms", wrong, detail, Remedy.keeping("usual_form", "import unicodedata", test)
        )


def _unusable_audio(parts: Parts, facts: RowFacts, column: str) -> Iterator[Finding]:
    audio = value_of(column)

    step = Remedy.keeping("has_audio", f"return {audio} is not None", where="map_func")
    yield from of_rows("missing audio", facts.marked(marks.NO_AUDIO), f"The column {column} is null.", step)

    lines = "try:", f"    return bool((abs({audio}['array']) < 1e30).all())", "except Exception:", "    return False"
    step = Remedy.keeping("decodes", *lines, where="map_func")
    detail = "It is cut off, damaged or no audio. `sis-datasets peek` gives the cause."
    yield from of_rows("unreadable audio", facts.marked(marks.UNREADABLE), detail, step)

    duration = parts.columns.get("duration")
    step = Remedy(f"Transcode(column={column!r}, duration_column={duration!r})", "map_func")
    detail = f"The column {duration} differs from the clip's length in seconds. The hours are summed from it."
    yield from of_rows("wrong durations", facts.marked(marks.MISTIMED), detail, step)

    samples = f"samples = {audio}['array']"
    test = f"return len(samples) > 0 and samples.max() - samples.min() >= {QUIET}"
    step = Remedy.keeping("audible", samples, test, where="map_func")
    yield from of_rows("silent audio", facts.marked(marks.SILENT), "The peak is below -60 dB.", step)

    test = f"return (abs(samples) >= {FULL}).sum() <= 2 + {FULL_SHARE} * len(samples)"
    step = Remedy.keeping("unclipped", samples, test, where="map_func")
    detail = f"Over {FULL_SHARE:.1%} of the samples are at full scale."
    yield from of_rows("clipped audio", facts.marked(marks.CLIPPED), detail, step)


def _mixed_audio(facts: RowFacts, column: str) -> Iterator[Finding]:
    forms = facts.forms.values[1:]

    rate, wrong = _unusual(facts, [form.read_rate for form in forms])
    step = Remedy.keeping("usual_rate", f"return {value_of(column)}['sampling_rate'] == {rate}", where="map_func")
    mending = f"Transcode(column={column!r}, sampling_rate={rate})"
    yield from of_rows("mixed rates", wrong, f"Most clips have {rate} Hz. To keep the others, use {mending}.", step)

    channels, wrong = _unusual(facts, [form.channels for form in forms])
    step = Remedy(f"Transcode(column={column!r}, num_channels={channels})", "map_func")
    yield from of_rows("mixed channels", wrong, f"These differ from the usual channel count, {channels}.", step)


def _unusual(facts: RowFacts, by_form: list[int]) -> tuple[int, np.ndarray]:
    """The value that most rows have, and the rows with another."""
    counts: Counter[int] = Counter()
    for value, count in zip(by_form, np.bincount(facts.form)[1:].tolist()):
        counts[value] += count
    usual = max(sorted(counts), key=counts.__getitem__, default=0)
    return usual, np.array([False, *(value != usual for value in by_form)])[facts.form]
