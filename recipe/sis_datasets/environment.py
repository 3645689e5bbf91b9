"""The environment variables that our tasks need. Sisyphus's settings can import this while they are loaded."""

from __future__ import annotations

import os
from collections.abc import MutableMapping
from typing import Any

_PROXIES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_NAMES = {
    *_PROXIES,
    *map(str.upper, _PROXIES),
    *("HF_ENDPOINT", "HF_TOKEN", "HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"),
    *("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_DATASETS_CACHE", "XDG_CACHE_HOME"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_PROFILE", "AWS_ENDPOINT_URL"),
    *("GOOGLE_APPLICATION_CREDENTIALS", "STORAGE_EMULATOR_HOST", "NO_GCE_CHECK", "SSH_AUTH_SOCK", "XDG_CONFIG_HOME"),
}
_PREFIXES = ("HF_", "AWS_", "GOOGLE_", "GCSFS_", "CLOUDSDK_", "AZURE_", "FSSPEC_")


def keep_environment(settings: MutableMapping[str, Any]) -> None:
    """
    For settings.py: ``keep_environment(globals())``. Sisyphus cleans the workers' environment; after this they keep
    what reaches the Hub and cloud stores, and find programs on the manager's PATH. Only names are stored, no values.
    """
    present = {name for name in os.environ if name.startswith(_PREFIXES)}
    settings["DEFAULT_ENVIRONMENT_KEEP"] = {*settings["DEFAULT_ENVIRONMENT_KEEP"], *_NAMES, *present}
    # Sisyphus sets PATH after cleaning, and fills in ${...} from the environment that the worker was started with.
    fixed = settings["DEFAULT_ENVIRONMENT_SET"]
    fixed["PATH"] = os.pathsep.join(filter(None, ["${PATH}", fixed.get("PATH")]))
