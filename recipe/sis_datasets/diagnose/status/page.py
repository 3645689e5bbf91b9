"""`status` as one self-contained HTML page."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...console import size_text, time_text
from .. import html
from ..html import BINS, Markup, note, tag
from . import old_code


def render(report: dict[str, Any], durations: Sequence[float], durations_note: str) -> bytes:
    total = report["total"]
    states = ", ".join(f"{count} {state}" for state, count in report["states"].items() if count)
    hours = f", {total['hours']:,.2f} hours" if total["hours"] is not None else ""
    rows = (
        f"{total['rows_in']:,} rows in, {total['dropped']:,} dropped, {total['bad_rows']:,} bad, {total['rows']:,} out"
    )
    lengths = html.joined(_histogram(durations), note(durations_note))
    return html.document(
        f"sis-datasets: {total['fraction']:.0%}",
        tag("h1", f"{total['fraction']:.0%}: {states}"),
        note(f"{report['out']}, {time.strftime('%Y-%m-%d %H:%M:%S')}"),
        tag("p", f"{rows}, {size_text(total['bytes'])}{hours}"),
        tag("p", " ".join(old_code.remarks(report)), of="failed"),
        html.charts({"Throughput": _throughput(report["buckets"]), "Clip durations": lengths}),
        tag("h2", "Buckets"),
        _buckets(report["buckets"]),
        tag("h2", "Bad rows"),
        _bad_rows(report["bad_rows"], total["bad_rows"]),
    )


def _buckets(buckets: list[dict[str, Any]]) -> Markup:
    header = ("bucket", "state", "", "files", "rows", "bytes", "rate", "left", "retries", "bad", "last error")
    rows = (
        (
            b["bucket"],
            tag("span", b["state"], of=b["state"]),
            html.progress(b["fraction"], b["state"]),
            "-" if b["files"] is None else f"{b['files_done']}/{b['files']}",
            f"{b['rows']:,}",
            size_text(b["bytes"]),
            f"{size_text(b['bytes_per_second'])}/s",
            time_text(b["seconds_left"]),
            b["retries"],
            b["bad_rows"],
            tag("div", _error(*(b["error"] or "").partition("\n")[::2]), of="failed"),
        )
        for b in buckets
    )
    return html.table(header, rows, texts=["last error"])


def _error(summary: str, rest: str | None) -> str:
    return html.folded(summary, tag("pre", rest)) if rest else summary


def _bad_rows(rows: list[dict[str, Any]], count: int) -> Markup:
    if not rows:
        return note("None.")
    header = ("bucket", "file", "place", "key", "cause")
    cells = (
        (row["bucket"], row["file"], row["position"], row["key"] or "", _error(row["error"], row["traceback"]))
        for row in rows
    )
    more = note(f"The first {len(rows)} of {count:,}. Each bucket has all of its own in bad_rows.jsonl.")
    return html.joined(html.table(header, cells, texts=header[1:]), more if count > len(rows) else "")


def _throughput(buckets: list[dict[str, Any]]) -> Markup:
    timelines = [np.array(b["timeline"]) for b in buckets if len(b["timeline"]) > 1]
    if not timelines:
        return note("No run has recorded its speed.")
    start, end = min(line[0, 0] for line in timelines), max(line[-1, 0] for line in timelines)
    edges = np.linspace(start, max(end, start + 0.01), BINS + 1)
    written = np.sum([np.interp(edges, line[:, 0], line[:, 2]) for line in timelines], axis=0)
    rates = np.maximum(np.diff(written), 0) / np.diff(edges)
    ends = (time.strftime("%m-%d %H:%M:%S", time.localtime(moment)) for moment in (start, end))
    return html.bars(rates.tolist(), f"{size_text(rates.max())}/s", *ends)


def _histogram(durations: Sequence[float]) -> Markup:
    if not len(durations):
        return Markup()
    counts, edges = np.histogram(durations, BINS, (0, max(max(durations), 0.01)))
    return html.bars(counts.tolist(), f"{counts.max():,} clips", "0 s", f"{edges[-1]:.3g} s")
