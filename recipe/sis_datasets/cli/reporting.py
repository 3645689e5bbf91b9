"""`report`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..console import hours_text
from .common import command, print_json, printable, table

_ROLES = ("name", "text", "speaker", "duration", "audio")
_SHOWN_ROWS = 4


def add_commands(commands: Any) -> None:
    parser = command(commands, "report", report, json_flag=True)
    parser.add_argument("dir", nargs="+", metavar="DIR", help="any finished output, or a save_to_disk folder")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a self-contained page")
    parser.add_argument("--deep", action="store_true", help="decode the audio, to find silent and clipped clips")
    for role in _ROLES:
        parser.add_argument(f"--{role}-column", metavar="C", help="default: by the usual names")


def report(args: argparse.Namespace) -> None:
    """Show what a corpus holds, what is wrong with it, and what was dropped on the way"""
    from ..diagnose.report import report

    columns = {f"{role}_column": vars(args)[f"{role}_column"] for role in _ROLES}
    result = report(args.dir, deep=args.deep, html=args.html, **columns)
    if args.json:
        return print_json(result)
    header = ["split", "rows", "hours", "speakers", "rates", "codecs", "characters", "unseen words"]
    print(table(header, list(_figures(result["splits"])), 1))
    for split, figures in result["splits"].items():
        _print_error_rates(split, figures["error_rates"])
    lines = ["", *_findings(result["findings"]), *_losses(result["funnel"])]
    lines += ["", f"The page: {args.html}" if args.html else "--html FILE adds plots, clips and the steps' code."]
    return print("\n".join(map(printable, lines)))


def _figures(groups: dict[str, Any], indent: str = "") -> Iterator[list[object]]:
    for name, figures in groups.items():
        words = figures["words"]
        yield [
            indent + name,
            f"{figures['rows']:,}",
            hours_text(figures["hours"]),
            f"{figures['speakers']:,}" if figures["speakers"] else "-",
            ",".join(figures["sampling_rates"]) or "-",
            ",".join(figures["codecs"]) or "-",
            len(figures["alphabet"]) or "-",
            f"{words['unseen'] / words['running']:.2%}" if words and words["running"] else "-",
        ]
        yield from _figures(figures["corpora"], "  ")


def _print_error_rates(split: str, rates: dict[str, Any]) -> None:
    for name, rate in rates.items():
        worst = ", ".join(row[:60] for row in rate["worst"][:_SHOWN_ROWS]) or "none"
        summary = f"{name} of {split}: mean {rate['mean']:.1%}, median {rate['median']:.1%}. The worst: {worst}"
        rows = [["keeps rows", *(f"{kept['rows']:,}" for kept in rate["kept"])]]
        rows.append(["hours", *(hours_text(kept["hours"]) for kept in rate["kept"])])
        print(f"\n{printable(summary)}")
        print(table([f"{name} <=", *(f"{kept['threshold']:g}" for kept in rate["kept"])], rows, 1))


def _findings(findings: list[dict[str, Any]]) -> Iterator[str]:
    yield "Findings, worst first:" if findings else "No findings."
    for finding in findings:
        step, names = finding["step"], ", ".join(name[:60] for name in finding["rows"][:_SHOWN_ROWS])
        short = "" if step["function"] else f". Step: {step['code'][:200]}"
        only = f" on {step['split']}" if step["split"] else ""
        yield f"  {finding['kind']}: {finding['count']:,} (see {names}){short}{only}"


def _losses(funnel: list[dict[str, Any]]) -> Iterator[str]:
    if any(stage["losses"] or stage["gone"] for stage in funnel):
        yield from ("", "Dropped on the way:")
    for stage in funnel:
        if stage["gone"]:
            yield f"  {stage['output']}: unknown, since it is gone"
        for loss in stage["losses"]:
            split = f" in {loss['split']}" if loss["split"] else ""
            hours = "" if loss["hours"] is None else f", {hours_text(loss['hours'])} hours"
            yield f"  {stage['job']}: {loss['step']}{split}: {loss['rows']:,} of {stage['rows_in']:,} rows{hours}"
