"""The options of the builder ``transcripts``."""

from __future__ import annotations

from ....errors import SpecError
from ....spec import Spec, check_choice
from ...files import options as file_options
from ..base import refuse_other_options
from .source import OWN, OWN_OPTIONS
from .tables import check_fields


def check_own(spec: Spec) -> None:
    options = spec.source_options
    refuse_other_options(spec, OWN, OWN_OPTIONS)
    file_options.check(OWN, OWN_OPTIONS, options)
    check_choice("time_unit", options.get("time_unit", "s"), "s", "ms")
    for key in options.keys() & {"texts", "tiers"}:
        listed = options[key] if isinstance(options[key], list | tuple) else [options[key]]
        if not listed or not all(isinstance(each, str) for each in listed):
            raise SpecError(f"{key} must be a pattern or a list of them, not {options[key]!r}")
    if not isinstance(options.get("audio", "{}"), str) or "{" not in options.get("audio", "{}"):
        raise SpecError(f'audio must be a template such as "wav/{{recording}}.wav", not {options["audio"]!r}')
    if "fields" in options:
        check_fields(options["fields"])
        if "texts" not in options:
            raise SpecError("fields describes tables, so name those in texts")
