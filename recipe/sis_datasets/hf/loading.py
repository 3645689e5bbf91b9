from __future__ import annotations

import os
from typing import Any

from ..transport import settings
from .hub_patch import patch_hf_hub_transient_retries


def load_hf_dataset(path: Any, **opts: Any) -> Any:
    import datasets
    import huggingface_hub

    from ..plan.found import is_builder

    patch_hf_hub_transient_retries()
    path = os.fspath(path)
    if settings.offline() and not os.path.exists(path) and not is_builder(path):
        # load_dataset would ask the Hub for the repo's metadata.
        where = {"revision": opts.pop("revision", None), "cache_dir": settings.hub_cache()}
        path = huggingface_hub.snapshot_download(path, repo_type="dataset", local_files_only=True, **where)
    return datasets.load_dataset(path, **opts)
