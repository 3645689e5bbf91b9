"""The packages of the extra ``asr``. They are looked for when a step is made, and imported only where it runs."""

from __future__ import annotations

from importlib.util import find_spec

from ..errors import SpecError


def require(step: str, *modules: str) -> None:
    if lacking := [name for name in modules if not find_spec(name)]:
        raise SpecError(
            f"{step} needs {', '.join(lacking)}. Install the extra asr: run `pip install '.[asr]'` in the folder of"
            " sis-datasets"
        )
