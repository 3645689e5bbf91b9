"""What the commands share."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import re
import sys
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from ..errors import SpecError


def command(
    commands: Any, name: str, run: Callable[[argparse.Namespace], int | None], *, json_flag: bool = False
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__, allow_abbrev=False)
    parser.set_defaults(command=run, parser=parser)
    if json_flag:
        parser.add_argument("--json", action="store_true", help="print the report as JSON")
    return parser


def imported(reference: str) -> Any:
    module, _, name = reference.partition(":")
    if not module or not name:
        raise SpecError(f"{reference}: expected MODULE:NAME")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        return reduce(getattr, name.split("."), importlib.import_module(module.removesuffix(".py").replace("/", ".")))
    except (ImportError, AttributeError) as error:
        raise SpecError(f"{reference}: {error}") from None


def json_object(text: str) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(text), dict):
            return value
    except ValueError:
        pass
    raise argparse.ArgumentTypeError("expected a JSON object")


def natural(text: str) -> int:
    if not text.isdigit():
        raise argparse.ArgumentTypeError(f"expected a whole number from 0 on, not {text!r}")
    return int(text)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=1))


def printable(text: str) -> str:
    """Text from the data must not steer the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def table(header: Sequence[str], rows: Sequence[Sequence[object]], left: int = 0) -> str:
    """The first `left` columns, and a last one without a heading, are aligned left."""
    cells = [list(header), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    aligned = [str.ljust if i < left or name in ("", "last error") else str.rjust for i, name in enumerate(header)]
    return "\n".join("  ".join(align(c, w) for align, c, w in zip(aligned, row, widths)).rstrip() for row in cells)
