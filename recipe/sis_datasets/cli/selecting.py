"""`select` and `combine`."""

from __future__ import annotations

import argparse
import ast
import os
import re
from pathlib import Path
from typing import Any

from ..errors import SpecError
from .common import command, imported

_ANY = "an output folder, a job's folder, a bucket, a split's folder or a save_to_disk folder"


def add_commands(commands: Any) -> None:
    parser = command(commands, "select", select)
    parser.add_argument("dir", nargs="+", metavar="DIR", help=f"{_ANY}; or each as CORPUS=DIR")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--choose",
        nargs="+",
        action="extend",
        default=[],
        metavar="STEP",
        help="""such as "Take(hours=100, by='speaker')" "Shuffle(1)", or MODULE:NAME of a function, a step or a list""",
    )
    parser.add_argument("--split", metavar="S", help="one split of the input (default: each)")
    parser.add_argument("--concurrent", type=int, metavar="N", help="the number of buckets")
    parser.add_argument("--balance", choices=("rows", "hours"), default="rows", help="what buckets have alike")
    parser.add_argument("--restart", action="store_true", help="replace another selection")

    joining = command(commands, "combine", combine)
    joining.add_argument("dir", nargs="+", metavar="DIR", help="an output folder, a job's folder, or buckets")
    joining.add_argument("--out", type=Path, required=True, metavar="DIR")
    joining.add_argument("--split", metavar="S", help="only this one, as a Dataset")
    joining.add_argument("--restart", action="store_true", help="replace other combined rows")


def select(args: argparse.Namespace) -> None:
    """Filter, split, subset, mix or shuffle the rows of all buckets, without a copy"""
    from ..views.select import select

    steps = [step for text in args.choose for step in _steps(text)]
    options = {"split": args.split, "concurrent": args.concurrent, "balance": args.balance, "restart": args.restart}
    for folder in select(_dirs(args.dir), steps, out=args.out, **options).values():
        print(folder)


def combine(args: argparse.Namespace) -> None:
    """Link all buckets into one load_from_disk folder"""
    from ..views.combine import combine

    print(combine(args.dir, args.out, args.split, restart=args.restart))


def _dirs(given: list[str]) -> list[str] | dict[str, list[str]]:
    named = [None if os.path.exists(text) else re.fullmatch(r"([^=/]+)=(.+)", text, re.DOTALL) for text in given]
    if not any(named):
        return given
    corpora: dict[str, list[str]] = {}
    for text, found in zip(given, named):
        if not found:
            raise SpecError(f"{text} has no corpus. Write all inputs as CORPUS=DIR, or none")
        corpora.setdefault(found[1], []).append(found[2])
    return corpora


def _steps(text: str) -> list[Any]:
    """A call of a ready-made step with literal arguments, or MODULE:NAME."""
    from .. import choose

    if re.fullmatch(r"[^\s(]+:[\w.]+", text):
        found = imported(text)
        return list(found) if isinstance(found, list | tuple) else [found]
    expected = f"expected MODULE:NAME, or a call of {', '.join(choose.__all__)} such as \"Unique('text')\""
    try:
        call = ast.parse(text.strip(), mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name) and call.func.id in choose.__all__):
            raise ValueError
        values = list(map(ast.literal_eval, call.args))
        options = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except (SyntaxError, ValueError, TypeError):
        raise SpecError(f"--choose {text}: {expected}, with text in quotes") from None
    try:
        return [vars(choose)[call.func.id](*values, **options)]
    except TypeError as error:
        raise SpecError(f"--choose {text}: {error}") from None
