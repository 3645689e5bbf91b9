from __future__ import annotations

import os
from collections.abc import Set
from importlib.util import find_spec
from typing import Any

from ..transport import settings
from .hub_patch import patch_hf_hub_transient_retries

_DATASETS_SETTINGS = (
    "HF_ENDPOINT",
    "HUB_DATASETS_URL",
    "HF_CACHE_HOME",
    "HF_DATASETS_CACHE",
    "DOWNLOADED_DATASETS_PATH",
    "EXTRACTED_DATASETS_PATH",
)


def refresh_settings() -> None:
    """Both libraries fix these at import, which in a Sisyphus worker comes before the environment is set."""
    import datasets

    constants = settings.constants()
    settings.renew(datasets.config, _DATASETS_SETTINGS)
    datasets.config.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE = settings.offline()


def is_packaged(path: str) -> bool:
    """Whether `datasets` has a builder of this name."""
    package = find_spec("datasets")  # found, not imported
    folder = os.path.join(os.path.dirname((package and package.origin) or ""), "packaged_modules")
    return path.isalnum() and os.path.isdir(os.path.join(folder, path))


def is_known_ending(url: str) -> bool:
    """Whether `datasets` finds a builder by this file's name."""
    from datasets.packaged_modules import _EXTENSION_TO_MODULE

    return any(f".{ending.lower()}" in _EXTENSION_TO_MODULE for ending in url.rpartition("/")[2].split(".")[1:])


def builder_options(builder: str, names: Set[str]) -> list[str]:
    """Those of `names` that are options of this builder in `datasets`."""
    if not names:
        return []
    from datasets.load import import_main_class
    from datasets.packaged_modules import _PACKAGED_DATASETS_MODULES as modules

    config = import_main_class(modules[builder][0]).BUILDER_CONFIG_CLASS if builder in modules else None
    return sorted(name for name in names if config and hasattr(config, name))


def load_hf_dataset(path: Any, **opts: Any) -> Any:
    import datasets
    import huggingface_hub

    patch_hf_hub_transient_retries()
    refresh_settings()
    path = os.fspath(path)
    if settings.offline() and not os.path.exists(path) and not is_packaged(path):
        # load_dataset would ask the Hub for the repo's metadata.
        where = {"revision": opts.pop("revision", None), "cache_dir": settings.hub_cache()}
        path = huggingface_hub.snapshot_download(path, repo_type="dataset", local_files_only=True, **where)
    return datasets.load_dataset(path, **opts)
