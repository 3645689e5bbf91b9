"""A plan's sources as they were asked for, so that `status` can list them again without the job's arguments."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from ... import formats
from ...plan.planfile import Plan
from ...sources.own import Patterns
from ...spec import Spec, make_spec
from ...transport.source import is_remote

_PLAIN = ("name", "concurrent", "balance", "max_files")


@contextmanager
def as_asked(plan: Plan) -> Iterator[Spec | None]:
    """With the working folder of that time, where relative paths start. None for remote sources."""
    here, spec = os.getcwd(), None
    asked = plan.appendix().get("asked") if formats.is_current(plan.header.format) else _from_identity(plan)
    firsts = (item.url for split in plan.header.splits for item in plan.first_files(split))
    if asked and not any(map(is_remote, firsts)):
        with suppress(OSError):  # the setup may have been renamed
            os.chdir(asked["folder"])
        arguments = dict(asked["arguments"])
        if "patterns" in arguments:
            arguments["path"] = Patterns(arguments.pop("patterns"))
        spec = replace(make_spec(**arguments), adds_columns=asked["adds_columns"])
    try:
        yield spec
    finally:
        os.chdir(here)


def _from_identity(plan: Plan) -> dict[str, Any] | None:
    """Formats 1 and 2 hold the options as text, which is cut if it is long."""
    try:
        texts = plan.header.spec
        arguments = {key: json.loads(texts[key]) for key in ("path", *_PLAIN) if key in texts}
        options = {key.split("'")[1]: text for key, text in texts.items() if key.startswith("load_dataset_opts[")}
        arguments["load_dataset_opts"] = {key: json.loads(text) for key, text in options.items() if key != "features"}
    except ValueError:
        return None
    # Where their relative paths start is not known, and from there they match nothing.
    return {
        "folder": plan.root / "..",
        "arguments": {**arguments, "on_error": "skip"},
        "adds_columns": "adding columns" in texts,
    }
