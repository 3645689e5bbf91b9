"""`add-columns`."""

from __future__ import annotations

import argparse
from typing import Any

from ..adding import add_columns as run_adding
from .common import command
from .running import add_map_arguments, add_run_arguments, map_arguments, run_arguments


def add_commands(commands: Any) -> None:
    parser = command(commands, "add-columns", add_columns)
    parser.add_argument("dir", nargs="+", metavar="DIR", help="any output, or several buckets")
    add_run_arguments(parser)
    parser.add_argument("--reuse", metavar="DIR", help="an earlier result, to take from for rows with the same inputs")
    add_map_arguments(parser.add_argument_group("functions"))


def add_columns(args: argparse.Namespace) -> None:
    """Store the columns that a function returns beside an output, without a copy of the others"""
    dirs = args.dir[0] if len(args.dir) == 1 else args.dir
    for folder in run_adding(dirs, reuse=args.reuse, **run_arguments(args), **map_arguments(args)).values():
        print(folder)
