"""Where a model's files are: in the user's folder, or at one commit in the cache of the Hub library."""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from .. import files
from ..describe import digest
from ..errors import SourceError, SpecError
from ..redact import redact
from ..spec import Access
from ..store.versions import FileVersion, look_at

log = logging.getLogger("sis_datasets")

CONFIG = "config.json"
_SETTINGS = ["*config.json", "*tokens*.json", "tokenizer*", "vocab*", "merges.txt", "normalizer.json"]
_WEIGHTS = (["model.safetensors*", "model-*.safetensors"], ["pytorch_model.bin*", "pytorch_model-*.bin"])
_HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*(/[\w.-]+)?)(@(?P<revision>[^@\s]+))?")


class ModelSource(NamedTuple):
    name: str  # a folder, or a repo
    revision: str | None  # None for a folder
    language: str | None  # whose adapter is needed, if the model has one for each

    @classmethod
    def of(cls, model: str, language: str | None) -> ModelSource:
        """A folder wins over a repo of that name, as in `transformers`."""
        found = None if os.path.isdir(model) else _HUB_NAME.fullmatch(model)
        if found:
            return cls(found["repo"], found["revision"] or "main", language)
        return cls(os.path.abspath(os.path.expanduser(model)), None, language)

    @property
    def _url(self) -> str:
        return f"hf://{self.name}@{self.revision}"

    def _patterns(self, weights: list[str]) -> list[str]:
        return [*_SETTINGS, *weights, f"adapter.{self.language}.*"]

    def versions(self, access: Access, known: Iterable[FileVersion]) -> list[FileVersion]:
        """:param known: what the output's last run has found. It keeps a repo at that commit, and asks no server"""
        if self.revision is None:
            patterns = self._patterns([each for kind in _WEIGHTS for each in kind])
            names = sorted(os.listdir(self.name)) if os.path.isdir(self.name) else []
            return [look_at(f"{self.name}/{name}") for name in names if any(fnmatch(name, p) for p in patterns)]
        if pinned := [version for version in known if version.url == self._url]:
            return pinned[:1]
        commit = Path(self._from_hub("hf_hub_download", access, filename=CONFIG, revision=self.revision)).parent.name
        log.info("%s is at the commit %s", self.name, commit)
        return [FileVersion(self._url, 0, commit)]

    def folder(self, commit: str | None, shared: Path | None, access: Access) -> Path:
        """:param shared: gets a list of the fetched files, by which other tasks know offline that none lacks"""
        if self.revision is None:
            if not os.path.isfile(f"{self.name}/{CONFIG}"):
                raise SpecError(f"{self.name} is no folder with a {CONFIG}, and no name on the Hub such as owner/model")
            return Path(self.name)
        note = shared and shared / f"model-{digest(repr([self, commit]).encode())}.json"
        fetched = files.read_json(note) if note else None
        if fetched and all(map(os.path.isfile, fetched)):
            return Path(fetched[0]).parent
        for weights in _WEIGHTS:
            options = {"revision": commit or self.revision, "allow_patterns": self._patterns(weights)}
            folder = Path(self._from_hub("snapshot_download", access, ignore_patterns="*/*", **options))
            if any(any(folder.glob(pattern)) for pattern in weights):
                break
        else:
            raise SourceError(f"{self.name}: no weights for PyTorch were found. Offline, run `hf download {self.name}`")
        if note:
            note.parent.mkdir(exist_ok=True)
            files.replace_json(note, [str(path) for path in folder.iterdir() if path.is_file()])
        return folder

    def _from_hub(self, function: str, access: Access, **options: Any) -> str:
        import huggingface_hub

        from ..transport import settings

        options |= {"endpoint": settings.endpoint(), "cache_dir": settings.hub_cache()}
        options |= {"token": settings.token(access.token) or False, "local_files_only": settings.offline()}
        try:
            return getattr(huggingface_hub, function)(self.name, **options)
        except Exception as error:
            raise SourceError(
                f"the model {self.name}@{self.revision} is no folder here, and cannot be fetched from the Hub into"
                f" {settings.hub_cache()}. A node without a network needs the HF_HOME that the planning task has"
                f" filled. {type(error).__name__}: {redact(str(error))}"
            ) from None


def read_config(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / CONFIG).read_bytes())
    except (OSError, ValueError) as error:
        raise SpecError(f"{folder / CONFIG} cannot be read: {error}") from None
