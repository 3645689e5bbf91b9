"""The report as one self-contained HTML page."""

from __future__ import annotations

import base64
import math
import unicodedata
from collections.abc import Iterator
from itertools import islice
from typing import Any

from ...audio import codec
from ...console import hours_text
from ...errors import BadValue, MissingDecoder
from .. import html
from ..html import Markup, note, tag
from .clips import bytes_of
from .facts import RowFacts
from .figures import Figures, Histogram, Words
from .finding import Finding
from .funnel import Stage
from .parts import Parts

_CLIP_BYTES, _PAGE_BYTES, _CONVERTED_SECONDS = 500_000, 24_000_000, 15
_SHOWN_CHARACTERS, _SHOWN_LETTERS = 600, 400
# The first part of any of these files plays by itself.
_PLAYABLE = {"wav": "wav", "flac": "flac", "vorbis": "ogg", "opus": "ogg", "mp3": "mpeg"}


class Page:
    """Keeps count of the audio that it has embedded, of which the findings get theirs first."""

    def __init__(self, parts: Parts, facts: RowFacts, deep: bool) -> None:
        self._parts, self._facts, self._deep, self._room = parts, facts, deep, _PAGE_BYTES

    def render(self, splits: dict[str, Figures], findings: list[Finding], stages: list[Stage]) -> bytes:
        groups = dict(_groups(splits))
        title = stages[-1].job if stages else "Report"
        columns = ", ".join(f"{role}: {name}" for role, name in self._parts.columns.items()) or "none of the usual"
        shallow = not self._deep and "audio" in self._parts.columns
        return html.document(
            f"sis-datasets: {title}",
            tag("h1", title),
            note(f"Columns used: {columns}." + shallow * " No audio was decoded; --deep finds silence and clipping."),
            _overview(groups),
            tag("h2", "Findings"),
            *(list(map(self._finding, findings)) or [note("None.")]),
            *(self._group(name, figures) for name, figures in groups.items() if figures.rows),
            *([tag("h2", "From the source to here"), _funnel(stages)] if stages else []),
        )

    def _finding(self, finding: Finding) -> Markup:
        step = finding.step
        summary = html.joined(
            tag("b", f"{finding.kind}: {finding.count:,}"), " ", tag("span", finding.detail, of="dim")
        )
        advice = note(f"The step for {step.where}" + (f", on the split {step.split} alone:" if step.split else ":"))
        code = tag("pre", "\n\n".join(filter(None, [step.function, step.code])))
        return html.folded(summary, *map(self._row, finding.examples), advice, code, of="finding")

    def _group(self, name: str, figures: Figures) -> Markup:
        plots = {
            "Durations": _histogram(figures.durations, " s"),
            "Characters per second": _histogram(figures.characters_per_second, ""),
            "Rows by speaker" if figures.hours is None else "Hours by speaker": _speakers(figures),
        }
        return html.joined(
            tag("h2", name),
            html.charts({title: plot for title, plot in plots.items() if plot}),
            self._error_rates(figures),
            _alphabet(figures.alphabet),
            _words(figures.words),
            tag("h3", "Random rows"),
            *map(self._row, figures.examples),
        )

    def _error_rates(self, figures: Figures) -> Markup:
        if not figures.error_rates:
            return Markup()
        parts: list[Markup] = []
        for name, rate in figures.error_rates.items():
            summary = note(f"{rate.rows:,} rows have a {name}: mean {rate.mean:.1%}, median {rate.median:.1%}.")
            kept = (
                (f"{name} <= {k.threshold:g}", f"{k.rows:,}", f"{k.rows / figures.rows:.1%}", hours_text(k.hours))
                for k in rate.kept
            )
            parts += summary, html.table(("threshold", "keeps rows", "share", "hours"), kept, texts=["threshold"])
            if rate.worst:
                parts.append(html.folded(f"The worst rows by {name}", *map(self._row, rate.worst)))
        return html.joined(tag("h3", "Error rates"), *parts)

    def _row(self, number: int) -> Markup:
        row, seconds = self._parts.fetch(number), self._facts.seconds[number]
        form = self._facts.forms.values[self._facts.form[number]]
        about = [
            f"{row.split} {row.index}",
            row.corpus,
            None if row.speaker is None else f"speaker {row.speaker}",
            None if math.isnan(seconds) else f"{seconds:.2f} s",
            form and f"{form.codec}, {form.sampling_rate} Hz" + f", {form.channels} channels" * (form.channels > 1),
            *(f"{name} {rates[number]:.1%}" for name, rates in self._facts.rates.items() if rates[number] >= 0),
        ]
        head = tag("b", _cut(row.name)), " ", tag("span", _cut(", ".join(filter(None, about))), of="dim")
        text = tag("p", _cut(row.text), of="text", dir="auto") if row.text else ""
        heard = "" if row.hypothesis is None else note("Heard: ", tag("bdi", _cut(row.hypothesis)))
        player = self._player(row.audio, form and form.codec) if row.audio else ""
        return tag("div", tag("div", *head, text, heard), player, of="row")

    def _player(self, audio: dict[str, Any], kind: str | None) -> Markup:
        if self._room <= 0:
            return note("The page holds no more audio.")
        try:
            data = bytes_of(audio)
            if kind not in _PLAYABLE and self._deep:
                clip, kind = codec.open_clip(data), "wav"
                samples = codec.read(clip, 0, _CONVERTED_SECONDS * clip.samplerate)
                data = codec.encode(samples, clip.samplerate, kind)
        except (BadValue, MissingDecoder) as error:
            return note(error)
        if kind not in _PLAYABLE:
            return note("It takes --deep to make this clip playable.")
        self._room -= min(len(data), _CLIP_BYTES)
        source = f"data:audio/{_PLAYABLE[kind]};base64,{base64.b64encode(data[:_CLIP_BYTES]).decode()}"
        player = tag("audio", controls="", preload="none", src=source)
        return html.joined(player, note("its first part") if len(data) > _CLIP_BYTES else "")


def _cut(text: str) -> str:
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:_SHOWN_CHARACTERS]}… ({len(text):,} characters)"


def _groups(splits: dict[str, Figures]) -> Iterator[tuple[str, Figures]]:
    for split, figures in splits.items():
        if [corpus.rows for corpus in figures.corpora.values()] != [figures.rows]:
            yield split, figures
        yield from ((f"{split}: {name}", corpus) for name, corpus in figures.corpora.items())


def _overview(groups: dict[str, Figures]) -> Markup:
    def shares(counts: dict[str, int]) -> str:
        return ", ".join(value if len(counts) == 1 else f"{value} ({rows:,})" for value, rows in counts.items()) or "-"

    header = ("split", "rows", "hours", "speakers", "sampling rates", "channels", "codecs")
    rows = (
        (name, f"{f.rows:,}", hours_text(f.hours), f"{f.speakers:,}" if f.speakers else "-")
        + (shares(f.sampling_rates), shares(f.channels), shares(f.codecs))
        for name, f in groups.items()
    )
    return html.table(header, rows, texts=[header[0], *header[4:]])


def _histogram(found: Histogram | None, unit: str) -> Markup:
    if not found:
        return Markup()
    end = f"{found.end:,.4g}{unit}" + " and more" * (found.most > found.end)
    summary = f"From {found.least:,.3g} to {found.most:,.4g}{unit}, median {found.median:,.3g}{unit}"
    return html.joined(html.bars(found.counts, f"{max(found.counts):,} rows", "0", end), note(summary))


def _speakers(figures: Figures) -> Markup:
    if not figures.speakers:
        return Markup()
    most = figures.by_speaker[0]
    top = f"{most:,} rows" if figures.hours is None else f"{hours_text(most)} hours"
    rows = (
        (_cut(speaker.name), f"{speaker.rows:,}", hours_text(speaker.hours)) for speaker in figures.largest_speakers
    )
    largest = html.table(("speaker", "rows", "hours"), rows, texts=["speaker"])
    plot = html.bars(figures.by_speaker, top, "the largest", f"the smallest of {figures.speakers:,}")
    return html.joined(plot, html.folded("The largest speakers", largest))


def _chip(text: str, count: int, **attributes: str) -> Markup:
    return tag("span", tag("bdi", text), " ", tag("small", f"{count:,}", of="dim"), of="chip", **attributes)


def _alphabet(counts: dict[str, int]) -> Markup:
    def chip(letter: str) -> Markup:
        point, invisible = f"U+{ord(letter):04X}", unicodedata.category(letter)[0] in "CZM"
        shown = "space" if letter == " " else point if invisible else letter
        return _chip(shown, counts[letter], title=f"{point} {unicodedata.name(letter, '')}")

    if not counts:
        return Markup()
    chips = map(chip, counts)
    rarest, others = tag("p", *islice(chips, _SHOWN_LETTERS)), list(chips)
    heading = tag("h3", f"Alphabet: {len(counts):,} characters, rare ones first")
    return html.joined(heading, rarest, html.folded("The others", *others) if others else "")


def _words(words: Words | None) -> Markup:
    if not words or not words.running:
        return Markup()
    share = f"{words.unseen:,} of {words.running:,} running words ({words.unseen / words.running:.2%})"
    listed = f", of which the {len(words.commonest)} commonest follow" * (len(words.commonest) < words.unseen_distinct)
    return html.joined(
        tag("h3", "Words that training lacks"),
        note(f"{share}, {words.unseen_distinct:,} distinct{listed}."),
        tag("p", *(_chip(_cut(word), count) for word, count in words.commonest.items())),
    )


def _funnel(stages: list[Stage]) -> Markup:
    most = max(max(stage.rows_in or 0, stage.rows or 0, 1) for stage in stages)
    rows: list[tuple[object, ...]] = []
    for stage in stages:
        job = tag("b", stage.job, title=stage.output)
        if stage.rows is None or stage.rows_in is None:
            rows.append((job, f"{stage.output} is gone, and its counts with it", "", "", ""))
            continue
        rows.append((job, "read", f"{stage.rows_in:,}", "", html.progress(stage.rows_in / most, "waiting")))
        for loss in stage.losses:
            causes = (note(f"{count:,}: {cause}") for cause, count in loss.causes.items())
            step = html.joined(loss.step, f" in {loss.split}" if loss.split else "", *causes)
            hours = "" if loss.hours is None else f"-{hours_text(loss.hours)}"
            rows.append(("", step, f"-{loss.rows:,}", hours, html.progress(loss.rows / most, "failed")))
        rows.append(("", "written", f"{stage.rows:,}", hours_text(stage.hours), html.progress(stage.rows / most)))
    return html.table(("job", "step", "rows", "hours", ""), rows, texts=("job", "step"))
