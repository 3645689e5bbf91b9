"""The Hub library's settings, as of each use: Sisyphus sets a worker's environment after the imports."""

from __future__ import annotations

import os
import re
import threading
from collections.abc import Iterable
from functools import lru_cache
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

from ..errors import SourceError, SpecError

# The variables from which the library derives the constants below.
_VARIABLES = (
    *("HF_ENDPOINT", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_TOKEN_PATH", "HF_HUB_DISABLE_IMPLICIT_TOKEN"),
    *("HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "HOME"),
)
_CONSTANTS = (
    "ENDPOINT",
    "HUGGINGFACE_CO_URL_TEMPLATE",
    "HF_HOME",
    "HF_HUB_CACHE",
    "HF_HUB_OFFLINE",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN",
    "HF_TOKEN_PATH",
    "HF_STORED_TOKENS_PATH",
)
_asking = threading.RLock()  # the library imports its parts on first use, which threads must not do side by side


def renew(module: ModuleType, names: Iterable[str]) -> None:
    """Give these constants the values that they would get if `module` were imported now."""
    assert module.__spec__ and module.__spec__.loader
    fresh = module_from_spec(module.__spec__)
    module.__spec__.loader.exec_module(fresh)
    vars(module).update({name: vars(fresh)[name] for name in names if name in vars(fresh)})


@lru_cache(maxsize=1)
def _constants_under(environment: tuple[str | None, ...]) -> Any:
    from huggingface_hub import constants

    renew(constants, _CONSTANTS)
    return constants


def constants() -> Any:
    with _asking:
        return _constants_under(tuple(map(os.environ.get, _VARIABLES)))


def endpoint() -> str:
    return constants().ENDPOINT or "https://huggingface.co"


def offline() -> bool:
    of_datasets = os.environ.get("HF_DATASETS_OFFLINE", "").upper() in constants().ENV_VARS_TRUE_VALUES
    return constants().HF_HUB_OFFLINE or of_datasets


def hub_cache() -> Path:
    return Path(constants().HF_HUB_CACHE)


def token(given: str | bool | None) -> str | None:
    """Asked for each request, since the library refreshes the token of `hf auth login` as it expires."""
    if isinstance(given, str):
        return given.strip()
    implicit = not constants().HF_HUB_DISABLE_IMPLICIT_TOKEN
    if given is False or (given is None and not implicit):
        return None
    try:
        with _asking:
            from huggingface_hub import get_token

            return get_token()
    except PermissionError:  # a colleague's token, in a shared HF_HOME
        return None
    except Exception as error:
        raise SourceError(f"huggingface_hub cannot get the token: {error}") from None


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
