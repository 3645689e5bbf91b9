"""`export`, and the `export-*` commands. Their flags follow from each format's options."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from functools import partial
from typing import Any

from ..exports import export
from ..exports.options import OPTIONS, TRANSCRIPTS, ShardOptions
from .common import command, imported, json_object, natural


def add_commands(commands: Any) -> None:
    own = _command(commands, "export", export_own, "DIR", by_buckets=True)
    own.add_argument("--format", required=True, metavar="MODULE:NAME", help="an instance of extend.Exporter")
    for name, declared in OPTIONS.items():
        run = partial(_export, name)
        run.__doc__ = declared.__doc__
        is_shards = issubclass(declared, ShardOptions)
        out = "FILE" if name == "transcripts" else "DIR|URL" if is_shards else "DIR"
        parser = _command(commands, f"export-{name}", run, out, by_buckets=out == "DIR")
        for option in fields(declared):
            if option.metadata:
                _add_flag(parser, option)


def _command(
    commands: Any, name: str, run: Callable[[argparse.Namespace], None], out: str, *, by_buckets: bool
) -> argparse.ArgumentParser:
    parser = command(commands, name, run)
    parser.add_argument("dirs", nargs="+", metavar="DIR", help="any output, a job's folder or a save_to_disk folder")
    parser.add_argument("--out", required=True, metavar=out)
    parser.add_argument("--split", metavar="S")
    parser.add_argument("--restart", action="store_true", help="replace another export")
    if by_buckets:
        several: dict[str, Any] = {"nargs": "+", "action": "extend", "type": natural}
        parser.add_argument("--bucket", dest="only_buckets", metavar="I", help="only these buckets", **several)
    return parser


def _add_flag(parser: argparse.ArgumentParser, option: Field[Any]) -> None:
    flag, metavar, text = option.name.replace("_", "-"), option.metadata["metavar"], option.metadata["help"]
    if option.default is True:
        parser.add_argument(f"--no-{flag}", dest=option.name, action="store_false", help=text)
    elif option.default is MISSING:
        parser.add_argument(f"--{flag}", required=True, choices=TRANSCRIPTS)
    elif "=" in metavar:
        parser.add_argument(
            f"--{flag}", type=_PARSERS[metavar], nargs="+", action=_AddPairs, metavar=metavar, help=text
        )
    else:
        parse = _PARSERS.get(metavar, str)
        parser.add_argument(f"--{flag}", type=parse, default=option.default, metavar=metavar, help=text)


class _AddPairs(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, args: Any, pairs: Any, flag: str | None = None) -> None:
        known = getattr(args, self.dest) or {}
        if len(joined := known | dict(pairs)) < len(known) + len(pairs):
            parser.error(f"{flag} has a name twice")
        setattr(args, self.dest, joined)


def _pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"expected a name, = and a value, not {text!r}")
    return name, value


def _count(text: str) -> tuple[str, int]:
    name, value = _pair(text)
    return name, natural(value)


_PARSERS: dict[str, Callable[[str], Any]] = {"N": natural, "JSON": json_object, "NAME=COLUMN": _pair, "NAME=N": _count}


def export_own(args: argparse.Namespace) -> None:
    """Write a file with an exporter of your own"""
    args.format = imported(args.format)
    _export("", args)


def _export(format: str, args: argparse.Namespace) -> None:
    """The flags have the names of the function's arguments."""
    arguments = {key: value for key, value in vars(args).items() if key not in ("command", "parser", "dirs")}
    result = export(args.dirs if len(args.dirs) > 1 else args.dirs[0], **{"format": format, **arguments})
    if result is None:
        print("the rest follows with the last bucket")
    else:
        print(*result if isinstance(result, list) else [result], sep="\n")
