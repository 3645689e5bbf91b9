"""`Transcribe`: what a model hears in each clip."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import KW_ONLY, dataclass, fields
from itertools import chain, islice
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any

from ..errors import SpecError
from ..spec import Access
from ..steps.batched import check_seconds
from ..traits import CallSize, Prepares, StatesTypes, TakesBatches, Versioned, hashed_fields
from .extra import require

if TYPE_CHECKING:
    from .model_files import ModelSource
    from .recognizers import Recognizer

_ON_GPU, _WHISPER_ON_CPU, _CTC_ON_CPU = 480, 240, 60  # seconds of a call
Windows = Iterator[Any] | None  # the features of a clip's windows


@dataclass(frozen=True)
class Transcribe(TakesBatches, Prepares, StatesTypes, Versioned):
    """
    A step of `map_func` that adds what a CTC or Whisper model of `transformers` hears in each clip, of any length.

        Transcribe("openai/whisper-small", language="de")

    :param model: a folder, or a name on the Hub. ``NAME@REVISION`` asks for a branch, tag or commit
    :param language: for Whisper, which otherwise guesses it for each clip, and for models with adapters, such as MMS
    :param device: by default the worker's GPU, if there is one. It is not hashed, nor is `seconds`
    :param seconds: the size of a call, as for `Batched`. For Whisper each clip counts as 30 s
    """

    model: Any
    _: KW_ONLY
    output_column: str = "hypothesis"
    language: str | None = None
    device: str | None = None
    seconds: float | None = None

    column = "audio"  # as `Transcode` tells it

    def __post_init__(self) -> None:
        if not self.model or not isinstance(self.model, str | os.PathLike):
            raise SpecError(f"Transcribe needs a model's name on the Hub or its folder, not {self.model!r:.80}")
        if not isinstance(self.output_column, str) or self.output_column in ("", self.column):
            raise SpecError(f"Transcribe: output_column must name a column for text, not {self.output_column!r}")
        if not isinstance(self.language, str | None):
            raise SpecError(f"Transcribe: language must be text such as 'de', not {self.language!r}")
        check_seconds("seconds", self.seconds)
        object.__setattr__(self, "model", str(self.model) if isinstance(self.model, PurePath) else self.model)
        object.__setattr__(self, "device", None if self.device is None else str(self.device))
        require("Transcribe", "transformers", "torch", "silero_vad", "onnxruntime")

    def __str__(self) -> str:
        return f"Transcribe({os.fspath(self.model)})"

    def __getstate__(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in fields(self)}

    def __sis_state__(self) -> dict[str, Any]:
        return hashed_fields(self, device=None, seconds=None)

    def _column_types(self) -> dict[str, Any]:
        return {self.output_column: {"dtype": "string", "_type": "Value"}}

    # The model's files

    @property
    def _source(self) -> ModelSource:
        from .model_files import ModelSource

        return ModelSource.of(os.fspath(self.model), self.language)

    def _options(self) -> dict[str, Any]:
        """Another revision is other code, and no other option."""
        return self.__sis_state__() | ({"model": self._source.name} if self._source.revision else {})

    def _version(self) -> Any:
        return None

    def _label(self, name: str, number: int) -> str:
        return f"the model {name}"

    def _tables(self, access: Access, avoid: str, known: list[Any]) -> list[tuple[str, list[Any]]]:
        versions = self._source.versions(access, known)
        vars(self)["_commit"] = versions[0].stamp if self._source.revision else None
        return [(self._source.name, versions)]

    def _get_ready(self, shared: Path | None, access: Access) -> None:
        from .model_files import read_config

        folder = self._source.folder(vars(self).get("_commit"), shared, access)
        config = read_config(folder)
        kinds, is_whisper = config.get("architectures") or [], config.get("model_type") == "whisper"
        if not any(kind.endswith("ForConditionalGeneration" if is_whisper else "ForCTC") for kind in kinds):
            raise SpecError(f"{self} takes CTC and Whisper models, and this is {' or '.join(kinds) or 'neither'}")
        if self.language and not is_whisper and not config.get("adapter_attn_dim"):
            raise SpecError(f"{self}: this model has no choice of languages. Leave language out")
        vars(self).update(_folder=folder, _is_whisper=is_whisper)

    def _known(self, name: str) -> Any:
        if name not in vars(self):  # called by hand, outside a job
            self._get_ready(None, Access())
        return vars(self)[name]

    # In a worker

    def _gpus_here(self) -> int:
        """Another process asks, since CUDA does not survive a fork."""
        if self.device not in (None, "cuda"):
            return int(str(self.device).startswith("cuda"))
        if not any(map(os.path.exists, ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg"))):
            return 0
        counting = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
        return int(subprocess.run(counting, capture_output=True, check=False).stdout or 0)

    def _call_size(self, gpus: int) -> CallSize:
        from .windows import SECONDS

        is_whisper = self._known("_is_whisper")
        usual = _ON_GPU if gpus and self.device != "cpu" else _WHISPER_ON_CPU if is_whisper else _CTC_ON_CPU
        seconds = self.seconds or usual
        return CallSize(None, max(int(seconds / SECONDS), 1)) if is_whisper else CallSize(seconds, None)

    def _set_up(self, rank: int, gpus: int) -> None:
        from .recognizers import Ctc, Whisper

        device = f"cuda:{rank % gpus}" if gpus and self.device in (None, "cuda") else self.device or "cpu"
        kind = Whisper if self._known("_is_whisper") else Ctc
        vars(self)["_recognizer"] = kind(self._known("_folder"), device, self.language)

    @property
    def _model(self) -> Recognizer:
        return vars(self)["_recognizer"]

    def _prepare(self, batch: Any, in_threads: Callable[[Any, Sequence[Any]], list[Any]]) -> list[Windows]:
        columns = batch.role_columns("audio")
        if not columns:
            raise SpecError(f"there is no audio among the columns {batch.names()}")
        each = zip(*map(batch.role_value, columns))
        return in_threads(self._windows, [next((clip for clip in own if clip is not None), None) for own in each])

    def _windows(self, clip: Any) -> Windows:
        """The first is made now. For most clips that is all."""
        from ..audio.value import AudioValue
        from .windows import windows_of

        if clip is None:
            return None
        windows = map(self._model.features, windows_of(AudioValue.of(clip), self._model.rate))
        return chain(list(islice(windows, 1)), windows)

    def _run(self, batch: Any, prepared: list[Windows], *arguments: Any, **options: Any) -> dict[str, list[Any]]:
        from ..threads import read_ahead

        # The model gets no more windows at once than the call has rows, so that halving a call halves its memory.
        numbered = ((row, window) for row, windows in enumerate(prepared) for window in windows or ())
        heard: list[list[str]] = [[] for _ in prepared]
        with closing(read_ahead(iter(lambda: list(islice(numbered, len(prepared))), []))) as groups:
            for group in groups:
                for (row, _), text in zip(group, self._model.texts([window for _, window in group])):
                    heard[row].append(text)
        texts = [None if own is None else " ".join(filter(None, parts)) for own, parts in zip(prepared, heard)]
        return {self.output_column: texts}

    def __call__(self, batch: Mapping[str, list[Any]]) -> dict[str, list[Any]]:
        from ..steps.values import Lazy

        if "_recognizer" not in vars(self):
            self._set_up(0, self._gpus_here())
        given = Lazy.of(batch)
        if not all(isinstance(given.role_value(name), list) for name in given.role_columns("audio")):
            raise SpecError(f"{self} is a step of map_func. By hand, call it with a dict of lists")
        return self._run(given, self._prepare(given, lambda work, values: list(map(work, values))))
