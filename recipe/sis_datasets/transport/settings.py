"""The Hub's environment variables, read at each use: Sisyphus sets them after a recipe was imported."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from ..errors import SpecError


def endpoint() -> str:
    return (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")


def _flag(name: str) -> bool:
    return os.environ.get(name, "").lower() in ("1", "true", "yes", "on")


def offline() -> bool:
    return _flag("HF_HUB_OFFLINE") or _flag("HF_DATASETS_OFFLINE")


def home() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    return Path(os.environ.get("HF_HOME") or default).expanduser()


def hub_cache() -> Path:
    return Path(os.environ.get("HF_HUB_CACHE") or home() / "hub").expanduser()


def token(given: str | bool | None) -> str | None:
    if isinstance(given, str):
        return given.strip()
    if given is False or (given is None and _flag("HF_HUB_DISABLE_IMPLICIT_TOKEN")):
        return None
    found = os.environ.get("HF_TOKEN") or os.environ.get("HUGGING_FACE_HUB_TOKEN") or ""
    with suppress(OSError):
        found = found or Path(os.environ.get("HF_TOKEN_PATH") or home() / "token").expanduser().read_text()
    return found.strip() or None


class HubPath(NamedTuple):
    repo: str
    revision: str
    path: str

    @classmethod
    def parse(cls, url: str, revision: str | None = None) -> HubPath:
        found = re.fullmatch(r"hf://datasets/([^/@]+/[^/@]+|[^/@]+)(?:@(refs/\w+/\w+|[^/]+))?/?(.*)", url, re.DOTALL)
        if not found:
            raise SpecError(f"{url}: expected hf://datasets/OWNER/NAME[@REVISION]/PATH")
        return cls(found[1], unquote(found[2] or revision or "main"), found[3])

    def __str__(self) -> str:
        return f"hf://datasets/{self.repo}@{quote(self.revision, safe='')}/{self.path}"

    @property
    def resolve_url(self) -> str:
        return f"{endpoint()}/datasets/{self.repo}/resolve/{quote(self.revision, safe='')}/{quote(self.path)}"

    @property
    def cached_repo(self) -> Path:
        """Where `hf download` keeps this repo."""
        return hub_cache() / f"datasets--{self.repo.replace('/', '--')}"
