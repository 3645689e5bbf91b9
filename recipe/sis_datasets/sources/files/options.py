"""The options of the file formats."""

from __future__ import annotations

import codecs
from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import SpecError
from ...spec import check_choice

TEXT = ("encoding", "encoding_errors")
CSV = (
    *TEXT,
    "delimiter",
    "sep",
    "quoting",
    "quotechar",
    "escapechar",
    "doublequote",
    "skipinitialspace",
    "decimal",
    "thousands",
    "na_values",
    "keep_default_na",
    "na_filter",
    "header",
    "names",
    "column_names",
    "skiprows",
    "usecols",
)
FOLDER = (*TEXT, "delimiter", "quoting", "na_values", "keep_default_na", "drop_labels", "drop_metadata")
# Read sizes of the builders of `datasets`. They never change the rows.
TUNING = ("batch_size", "chunksize", "block_size", "use_threads", "writer_batch_size")


def check(builder: str, own: Sequence[str], options: Mapping[str, Any]) -> None:
    known = (*own, "filters")
    if unknown := sorted(options.keys() - {*known, *TUNING}):
        raise SpecError(
            f"load_dataset_opts: {', '.join(unknown)} cannot be honoured for {builder} files."
            f" Their options are columns, features, {', '.join(known)}"
        )
    check_choice("sample_by", options.get("sample_by", "line"), "line", "paragraph", "document")
    check_choice("key_ends", options.get("key_ends", "first_dot"), "first_dot", "last_dot")
    check_choice("quoting", options.get("quoting", 0), 0, 1, 3)
    check_choice("decimal", options.get("decimal", "."), ".", ",")
    check_choice("thousands", options.get("thousands", ""), "", ",", ".", " ", "'")
    if options.get("thousands") == options.get("decimal", "."):
        raise SpecError("thousands and decimal must differ")
    for key in options.keys() & {"delimiter", "sep", "quotechar", "escapechar"}:
        if not isinstance(options[key], str) or len(options[key]) != 1:
            raise SpecError(f"{key} must be one character, not {options[key]!r}")
    if not isinstance(options.get("skiprows", 0), int) or not isinstance(options.get("header") or 0, int | str):
        raise SpecError("skiprows and header must be single numbers")
    try:
        codecs.lookup(options.get("encoding", "utf-8"))
        codecs.lookup_error(options.get("encoding_errors", "strict"))
    except LookupError as error:
        raise SpecError(str(error)) from None
