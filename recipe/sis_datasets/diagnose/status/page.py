"""`status` as one self-contained HTML page. It has no script, and every value goes through `escape`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

from ...console import size_text, time_text

_STYLE = """
body{font:14px/1.45 system-ui,sans-serif;max-width:1150px;margin:2em auto;padding:0 1em;color:#1c2430}
h1{font-size:1.3em;margin-bottom:0}h2{font-size:1.05em;margin-top:1.8em}p{margin:.4em 0}.dim{color:#66707d}
table{border-collapse:collapse;width:100%}th,td{padding:3px 8px;border-bottom:1px solid #e2e6ea;vertical-align:top}
th{font-weight:600}th,td{text-align:right;white-space:nowrap}.text{min-width:7em;text-align:left;white-space:pre-wrap;overflow-wrap:anywhere}
.bar{width:110px;height:10px;background:#e2e6ea;margin-top:5px}.bar div{height:100%;background:#8792a0}
.done .bar div{background:#2c8a5a}.running .bar div{background:#2f6fc4}.failed .bar div{background:#c2372e}
.failed{color:#a52a22}.charts{display:flex;flex-wrap:wrap;gap:2em}.charts section{flex:1 1 420px}
svg{width:100%}svg text{font-size:12px;fill:#66707d}svg rect{fill:#2f6fc4}pre{white-space:pre-wrap;margin:.3em 0}
"""
_BINS = 40


def render(report: dict[str, Any], durations: Sequence[float], durations_note: str) -> str:
    total = report["total"]
    states = ", ".join(f"{count} {state}" for state, count in report["states"].items() if count)
    hours = f", {total['hours']:,.2f} hours" if total["hours"] is not None else ""
    rows = (
        f"{total['rows_in']:,} rows in, {total['dropped']:,} dropped, {total['bad_rows']:,} bad, {total['rows']:,} out"
    )
    return f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>sis-datasets: {total["fraction"]:.0%}</title><style>{_STYLE}</style>
<h1>{total["fraction"]:.0%}: {states}</h1>
<p class="dim">{escape(report["out"])}, {time.strftime("%Y-%m-%d %H:%M:%S")}</p>
<p>{rows}, {size_text(total["bytes"])}{hours}</p>
<div class="charts"><section><h2>Throughput</h2>{_throughput(report["buckets"])}</section>
<section><h2>Clip durations</h2>{_histogram(durations)}<p class="dim">{escape(durations_note)}</p></section></div>
<h2>Buckets</h2>{_buckets(report["buckets"])}
<h2>Bad rows</h2>{_bad_rows(report["bad_rows"], total["bad_rows"])}
</html>
"""


def _buckets(buckets: list[dict[str, Any]]) -> str:
    names = ("bucket", "state", "", "files", "rows", "bytes", "rate", "left", "retries", "bad")
    lines = ["<table><tr>", *(f"<th>{name}</th>" for name in names), '<th class="text">last error</th></tr>']
    for b in buckets:
        bar = f'<div class="bar"><div style="width:{b["fraction"]:.1%}"></div></div>'
        cells = [
            b["bucket"],
            b["state"],
            bar,
            f"{b['files_done']}/{b['files']}",
            f"{b['rows']:,}",
            size_text(b["bytes"]),
        ]
        cells += [f"{size_text(b['bytes_per_second'])}/s", time_text(b["seconds_left"]), b["retries"], b["bad_rows"]]
        error = _folded(*(b["error"] or "").partition("\n")[::2])
        lines += [
            f'<tr class="{b["state"]}">',
            *(f"<td>{cell}</td>" for cell in cells),
            f'<td class="text">{error}</td></tr>',
        ]
    return "".join([*lines, "</table>"])


def _folded(summary: str, rest: str | None) -> str:
    return (
        f"<details><summary>{escape(summary)}</summary><pre>{escape(rest)}</pre></details>" if rest else escape(summary)
    )


def _bad_rows(rows: list[dict[str, Any]], count: int) -> str:
    if not rows:
        return '<p class="dim">None.</p>'
    lines = [
        "<table><tr><th>bucket</th>",
        *(f'<th class="text">{n}</th>' for n in ("file", "place", "key", "cause")),
        "</tr>",
    ]
    for row in rows:
        cells = [
            *(escape(row[key] or "") for key in ("file", "position", "key")),
            _folded(row["error"], row["traceback"]),
        ]
        lines += [f"<tr><td>{row['bucket']}</td>", *(f'<td class="text">{cell}</td>' for cell in cells), "</tr>"]
    more = f'<p class="dim">The first {len(rows)} of {count:,}. Each bucket has all of its own in bad_rows.jsonl.</p>'
    return "".join([*lines, "</table>", more if count > len(rows) else ""])


def _throughput(buckets: list[dict[str, Any]]) -> str:
    timelines = [np.array(b["timeline"]) for b in buckets if len(b["timeline"]) > 1]
    if not timelines:
        return '<p class="dim">Nothing is committed yet.</p>'
    start, end = min(line[0, 0] for line in timelines), max(line[-1, 0] for line in timelines)
    edges = np.linspace(start, max(end, start + 0.01), _BINS + 1)
    written = np.sum([np.interp(edges, line[:, 0], line[:, 2]) for line in timelines], axis=0)
    rates = np.maximum(np.diff(written), 0) / np.diff(edges)
    return _bars(
        rates,
        f"{size_text(rates.max())}/s",
        *(time.strftime("%m-%d %H:%M:%S", time.localtime(t)) for t in (start, end)),
    )


def _histogram(durations: Sequence[float]) -> str:
    if not len(durations):
        return ""
    counts, edges = np.histogram(durations, _BINS, (0, max(max(durations), 0.01)))
    return _bars(counts, f"{counts.max():,} clips", "0 s", f"{edges[-1]:.3g} s")


def _bars(values: np.ndarray, top: str, left: str, right: str) -> str:
    width, heights = 520 / len(values), 130 * values / max(values.max(), 1e-9)
    bars = (
        f'<rect x="{i * width:.1f}" y="{150 - h:.1f}" width="{width - 1:.1f}" height="{h:.1f}"/>'
        for i, h in enumerate(heights)
    )
    labels = (
        f'<text y="13">{top}</text><text y="167">{left}</text><text x="520" y="167" text-anchor="end">{right}</text>'
    )
    lines = '<path d="M0 20H520M0 150H520" stroke="#cfd5dc"/>'
    return f'<svg viewBox="0 0 520 172" role="img">{lines}{"".join(bars)}{labels}</svg>'
