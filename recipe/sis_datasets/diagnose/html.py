"""The look, the tables and the plots that the pages share. A page has no script and loads nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

_STYLE = """
body{font:14px/1.45 system-ui,sans-serif;max-width:1150px;margin:2em auto;padding:0 1em;color:#1c2430;background:#fff;
overflow-wrap:anywhere}
h1{font-size:1.4em;margin-bottom:0}h2{font-size:1.2em;margin:1.6em 0 .4em}h3{font-size:1em;margin:1.1em 0 .3em}
p{margin:.4em 0}.dim{color:#66707d}.failed{color:#a52a22}summary{cursor:pointer}
.wide{overflow-x:auto}table{border-collapse:collapse;width:100%}th{font-weight:600}
th,td{padding:3px 8px;border-bottom:1px solid #e2e6ea;vertical-align:top;text-align:right;white-space:nowrap}
.text{min-width:7em;text-align:left;white-space:pre-wrap}
.bar{width:110px;height:10px;background:#e2e6ea;margin-top:5px}.bar div{height:100%;background:#8792a0}
.bar .done{background:#2c8a5a}.bar .running{background:#2f6fc4}.bar .failed{background:#c2372e}
.charts{display:flex;flex-wrap:wrap;gap:0 2em}.charts section{flex:1 1 280px;max-width:560px}
svg{width:100%}svg text{font-size:13px;fill:#66707d}svg rect{fill:#2f6fc4}
pre{white-space:pre-wrap;margin:.4em 0;padding:.5em;background:#f3f5f7}
.finding{border-left:3px solid #c2372e;margin:.4em 0;padding:.2em .7em;background:#fcf7f6}
.row{display:flex;flex-wrap:wrap;gap:.2em 1em;align-items:center;padding:.3em 0;border-top:1px solid #e2e6ea}
.row div{flex:1 1 300px}audio{width:280px;max-width:100%;height:32px}
.chip{display:inline-block;margin:1px;padding:0 .45em;border:1px solid #e2e6ea;border-radius:3px}
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; media-src data:"
_WIDTH = 400
BINS = 40


class Markup(str):
    """HTML of our own. Any other value is escaped."""


def joined(*content: object) -> Markup:
    return Markup("".join(part if isinstance(part, Markup) else escape(str(part)) for part in content))


def tag(name: str, *content: object, of: str = "", **attributes: str) -> Markup:
    """:param of: its class"""
    attributes |= {"class": of} if of else {}
    written = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    return Markup(f"<{name}{written}>{joined(*content)}</{name}>")


def note(*content: object) -> Markup:
    return tag("p", *content, of="dim")


def document(title: str, *content: object) -> bytes:
    head = f"""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
{tag("title", title)}<style>{_STYLE}</style>"""
    return f"{head}{joined(*content)}</html>\n".encode(errors="backslashreplace")


def folded(summary: object, *content: object, of: str = "") -> Markup:
    return tag("details", tag("summary", summary), *content, of=of)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], texts: Sequence[str] = ()) -> Markup:
    """:param texts: the columns that hold prose and no figures"""

    def line(name: str, cells: Sequence[object]) -> Markup:
        return tag("tr", *(tag(name, cell, of="text" * (title in texts)) for title, cell in zip(header, cells)))

    return tag("div", tag("table", line("th", header), *(line("td", cells) for cells in rows)), of="wide")


def progress(fraction: float, state: str = "running") -> Markup:
    return tag("div", tag("div", of=state, style=f"width:{fraction:.1%}"), of="bar")


def charts(titled: dict[str, Markup]) -> Markup:
    return tag("div", *(tag("section", tag("h3", title), chart) for title, chart in titled.items()), of="charts")


def bars(values: Sequence[float], top: str, left: str, right: str) -> Markup:
    """The labels are of the highest bar, and of the two ends. A bar above zero is always visible."""
    width, highest = _WIDTH / len(values), max(values)
    heights = [max(110 * value / highest, 1.5) if value else 0 for value in values]
    shapes = [
        Markup(f'<path d="M0 20H{_WIDTH}M0 130H{_WIDTH}" stroke="#cfd5dc"/>'),
        *(
            tag("rect", x=f"{i * width:.1f}", y=f"{130 - height:.1f}", width=f"{width - 1:.1f}", height=f"{height:.1f}")
            for i, height in enumerate(heights)
            if height
        ),
        tag("text", top, y="13"),
        tag("text", left, y="147"),
        tag("text", right, x=str(_WIDTH), y="147", style="text-anchor:end"),
    ]
    return tag("svg", *shapes, viewBox=f"0 0 {_WIDTH} 152", role="img")
