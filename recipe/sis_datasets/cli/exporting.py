"""`combine` and the `export-*` commands."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..export.options import SHARD_SIZE, TRANSCRIPTS
from .common import command, json_object, natural

_DEFAULTS = {
    "audio": "the audio",
    "text": "text, txt or sentence",
    "name": "id or __key__",
    "speaker": "speaker, speaker_id or client_id",
    "duration": "duration or seconds",
}
_OF_REFERENCES = ("name", "text", "speaker", "duration")


def add_commands(commands: Any) -> None:
    joining = command(commands, "combine", combine)
    joining.add_argument("dir", nargs="+", metavar="DIR", help="an output folder, a job's folder, or buckets")
    joining.add_argument("--out", type=Path, required=True, metavar="DIR")
    joining.add_argument("--split", metavar="S", help="only this one, as a Dataset")
    joining.add_argument("--restart", action="store_true", help="replace other combined rows")

    hdf = _command(commands, "hdf", export_hdf, "DIR")
    hdf.add_argument("--column", metavar="C", help="audio, or numbers with up to two axes (default: the audio)")
    hdf.add_argument("--tag-column", metavar="C", help="default: id or __key__")
    hdf.add_argument("--dim", type=natural, metavar="N", help="the number of classes, for integer labels")
    pairs: dict[str, Any] = {"nargs": "+", "action": "extend"}
    hdf.add_argument("--targets", type=_pair, metavar="NAME=COLUMN", help="labels or features", **pairs)
    hdf.add_argument("--target-dims", type=_count, metavar="NAME=N", help="a target's number of classes", **pairs)
    oggzip = _command(commands, "oggzip", export_oggzip, "DIR", "audio", "text", "name")
    bliss = _command(commands, "bliss", export_bliss, "DIR", *_OF_REFERENCES, "audio")
    bliss.add_argument("--name", default="corpus", help="the corpus's (default: corpus)")
    bliss.add_argument("--no-audio", dest="audio", action="store_false", help="write only the XML")
    transcripts = _command(commands, "transcripts", export_transcripts, "FILE", *_OF_REFERENCES)
    transcripts.add_argument("--format", required=True, choices=TRANSCRIPTS)
    for parser in (hdf, oggzip, transcripts):
        parser.add_argument("--corpus-name", metavar="NAME", help="name sequences as export-bliss --name NAME does")
    for parser in (hdf, oggzip, bliss):
        parser.add_argument("--bucket", dest="buckets", type=natural, metavar="I", help="only these buckets", **pairs)

    parquet = _command(commands, "parquet", export_parquet, "DIR|URL")
    webdataset = _command(commands, "webdataset", export_webdataset, "DIR|URL", "audio", "text", "name")
    for parser in (parquet, webdataset):
        parser.add_argument("--max-shard-size", default=SHARD_SIZE, metavar="SIZE", help=f"default: {SHARD_SIZE}")
        parser.add_argument("--storage-options", type=json_object, metavar="JSON", help="for an s3:// or gs:// URL")


def _command(
    commands: Any, name: str, run: Callable[[argparse.Namespace], None], out: str, *roles: str
) -> argparse.ArgumentParser:
    parser = command(commands, f"export-{name}", run)
    parser.add_argument("dirs", nargs="+", metavar="DIR", help="any output, a job's folder or a save_to_disk folder")
    parser.add_argument("--out", required=True, metavar=out, type=str if "URL" in out else _local)
    parser.add_argument("--split", metavar="S")
    parser.add_argument("--restart", action="store_true", help="replace another export")
    for role in roles:
        parser.add_argument(f"--{role}-column", metavar="C", help=f"default: {_DEFAULTS[role]}")
    return parser


def _local(text: str) -> str:
    if "://" in text:
        raise argparse.ArgumentTypeError("only export-parquet and export-webdataset write to a URL")
    return text


def _pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"expected a name, = and a value, not {text!r}")
    return name, value


def _count(text: str) -> tuple[str, int]:
    name, value = _pair(text)
    return name, natural(value)


def _arguments(args: argparse.Namespace) -> dict[str, Any]:
    """The flags have the names of the functions' arguments."""
    arguments = {key: value for key, value in vars(args).items() if key not in ("command", "parser")}
    return {**arguments, "dirs": args.dirs if len(args.dirs) > 1 else args.dirs[0]}


def combine(args: argparse.Namespace) -> None:
    """Link all buckets into one load_from_disk folder"""
    from ..views.combine import combine

    print(combine(args.dir, args.out, args.split, restart=args.restart))


def export_hdf(args: argparse.Namespace) -> None:
    """Write RETURNN HDF files, and a master over the finished buckets"""
    from ..export.hdf import export_hdf

    if len(dict(args.targets or ())) < len(args.targets or ()):
        args.parser.error("--targets has a name twice")
    args.targets, args.target_dims = dict(args.targets or ()), dict(args.target_dims or ())
    print(export_hdf(**_arguments(args)))


def export_oggzip(args: argparse.Namespace) -> None:
    """Write a RETURNN OggZip for each bucket that has rows, and print their paths"""
    from ..export.oggzip import export_oggzip

    for path in export_oggzip(**_arguments(args)):
        print(path)


def export_bliss(args: argparse.Namespace) -> None:
    """Write a Bliss corpus, with a file for each clip"""
    from ..export.bliss import export_bliss

    print(export_bliss(**_arguments(args)) or "the corpus file follows with the last bucket")


def export_transcripts(args: argparse.Namespace) -> None:
    """Write an STM, a text dict, a list of segments, their lengths, or Kaldi's text"""
    from ..export.transcripts import export_transcripts

    print(export_transcripts(**_arguments(args)))


def export_parquet(args: argparse.Namespace) -> None:
    """Write Parquet files and a card, ready for the Hub"""
    from ..export.parquet import export_parquet

    print(export_parquet(**_arguments(args)))


def export_webdataset(args: argparse.Namespace) -> None:
    """Write WebDataset tars, and an index of their row counts"""
    from ..export.webdataset import export_webdataset

    print(export_webdataset(**_arguments(args)))
