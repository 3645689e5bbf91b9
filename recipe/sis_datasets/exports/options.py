"""
The options of each export. `export` takes them by name, and the command makes its flags of them.

This module imports nothing large, so that a config can check its options.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import SpecError
from ..extend import Exporter
from ..spec import RetryPolicy, byte_count, check_choice, check_count

# The formats of transcripts, with the names of their files in a job.
TRANSCRIPTS = {
    "stm": "corpus.stm",
    "stm_as_recorded": "corpus.stm",
    "ctm": "hypotheses.ctm",
    "text_dict": "text_dictionary.py",
    "segments": "segments",
    "lengths": "seq_lens.py",
    "kaldi": "text",
}
SHARD_SIZE = "500MB"


def _option(default: Any, metavar: str, help: str) -> Any:
    """:param metavar: also tells the command how to parse the value"""
    return field(default=default, metadata={"metavar": metavar, "help": help})


def _column(role: str) -> Any:
    return _option(None, "C", f"default: the column that is the {role}")


def _corpus_name() -> Any:
    return _option(None, "NAME", "name sequences as export-bliss --name NAME does")


@dataclass(kw_only=True)
class HdfOptions:
    """Write RETURNN HDF files, and a master that joins them"""

    column: str | None = _option(None, "C", "audio, or numbers with up to two axes (default: the audio)")
    tag_column: str | None = _column("name")
    dim: int | None = _option(None, "N", "the number of classes, for integer labels")
    targets: Mapping[str, str] | None = _option(None, "NAME=COLUMN", "labels or features")
    target_dims: Mapping[str, int] | None = _option(None, "NAME=N", "a target's number of classes")
    corpus_name: str | None = _corpus_name()

    def __post_init__(self) -> None:
        check_count("dim", self.dim)
        targets, dims = self.targets or {}, self.target_dims or {}
        if not isinstance(targets, Mapping) or not isinstance(dims, Mapping):
            raise SpecError(
                f"targets and target_dims are dicts such as {{'classes': 'bpe'}}, not {targets!r} and {dims!r}"
            )
        for name, column in targets.items():
            if not isinstance(name, str) or not re.fullmatch(r"\w[\w.:-]*", name) or name == "data":
                raise SpecError(f"a target's name must be one word, and not 'data', which are the inputs: {name!r}")
            if not isinstance(column, str) or not column:
                raise SpecError(f"targets[{name!r}] must name a column, not {column!r}")
        for name, dim in dims.items():
            check_count(f"target_dims[{name!r}]", dim)
            if name not in targets:
                raise SpecError(f"target_dims names {name!r}, but the targets are {list(targets)}")


@dataclass(kw_only=True)
class OggZipOptions:
    """Write a RETURNN OggZip for each bucket that has rows, and print their paths"""

    audio_column: str | None = _column("audio")
    text_column: str | None = _column("text")
    name_column: str | None = _column("name")
    corpus_name: str | None = _corpus_name()


@dataclass(kw_only=True)
class SegmentOptions:
    name_column: str | None = _column("name")
    text_column: str | None = _column("text")
    speaker_column: str | None = _column("speaker")
    duration_column: str | None = _column("duration")


@dataclass(kw_only=True)
class BlissOptions(SegmentOptions):
    """Write a Bliss corpus, with a file for each clip"""

    name: str = _option("corpus", "NAME", "the corpus's (default: corpus)")
    audio: bool = _option(True, "", "write only the XML")
    audio_column: str | None = _column("audio")


@dataclass(kw_only=True)
class TranscriptsOptions(SegmentOptions):
    """Write an STM, a CTM, a text dict, a list of segments, their lengths, or Kaldi's text"""

    format: str = field(metadata={"metavar": "FORMAT", "help": ", ".join(TRANSCRIPTS)})
    corpus_name: str | None = _corpus_name()

    def __post_init__(self) -> None:
        check_choice("format", self.format, *TRANSCRIPTS)


@dataclass(kw_only=True)
class ShardOptions:
    max_shard_size: int | str = _option(SHARD_SIZE, "SIZE", f"default: {SHARD_SIZE}")
    storage_options: Mapping[str, Any] | None = _option(None, "JSON", "for an s3:// or gs:// URL")
    retry: RetryPolicy | None = None

    def __post_init__(self) -> None:
        self.shard_bytes = byte_count("max_shard_size", self.max_shard_size)


@dataclass(kw_only=True)
class ParquetOptions(ShardOptions):
    """Write Parquet files and a card, ready for the Hub"""


@dataclass(kw_only=True)
class WebDatasetOptions(ShardOptions):
    """Write WebDataset tars, and an index of their row counts"""

    audio_column: str | None = _column("audio")
    text_column: str | None = _column("text")
    name_column: str | None = _column("name")


OPTIONS: dict[str, type] = {
    "hdf": HdfOptions,
    "oggzip": OggZipOptions,
    "bliss": BlissOptions,
    "transcripts": TranscriptsOptions,
    "parquet": ParquetOptions,
    "webdataset": WebDatasetOptions,
}


def check_exporter(exporter: Any) -> None:
    if not isinstance(exporter, Exporter):
        raise SpecError(f"expected an instance of a subclass of sis_datasets.extend.Exporter, not {exporter!r:.80}")
    name, columns = exporter.filename, exporter.columns
    if not isinstance(name, str) or not re.fullmatch(r"[^./\0][^/\0]*", name):
        raise SpecError(f"an Exporter's filename must be the name of a file that is not hidden, not {name!r}")
    if columns is not None and not (isinstance(columns, list | tuple) and all(isinstance(c, str) for c in columns)):
        raise SpecError(f"an Exporter's columns must be a list of names, not {columns!r}")
