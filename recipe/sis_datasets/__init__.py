"""Prepare large Hugging Face datasets in resumable, concurrent buckets."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .adding import add_columns
from .errors import DataError, FunctionError, OutputError, SisDatasetsError, SourceError, SpecError
from .exports import export
from .lookup import Lookup
from .prepare import prepare
from .spec import RetryPolicy
from .steps.batched import Batched
from .steps.filter import Filter

if TYPE_CHECKING:
    from .diagnose.report import report
    from .diagnose.verify import verify
    from .hf.hub_patch import patch_hf_hub_transient_retries
    from .outputs.dataset import open_dataset
    from .outputs.follow import follow
    from .transport.stream import open_stream
    from .views.select import select

__all__ = [
    "Batched",
    "DataError",
    "Filter",
    "FunctionError",
    "Lookup",
    "OutputError",
    "RetryPolicy",
    "SisDatasetsError",
    "SourceError",
    "SpecError",
    "add_columns",
    "export",
    "follow",
    "open_dataset",
    "open_stream",
    "patch_hf_hub_transient_retries",
    "prepare",
    "report",
    "select",
    "verify",
]

# Pickled jobs name these classes by module, so the private layout must not show.
Batched.__module__ = Filter.__module__ = Lookup.__module__ = RetryPolicy.__module__ = __name__

# Loaded on first use, so that reading a Sisyphus config imports neither pyarrow nor httpx.
_LAZY = {
    "follow": ".outputs.follow",
    "open_dataset": ".outputs.dataset",
    "open_stream": ".transport.stream",
    "patch_hf_hub_transient_retries": ".hf.hub_patch",
    "report": ".diagnose.report",
    "select": ".views.select",
    "verify": ".diagnose.verify",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY[name], __name__), name)
