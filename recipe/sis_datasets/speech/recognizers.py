"""The models of `transformers` behind `Transcribe`. Only a worker imports this, so CUDA starts after the fork."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from ..errors import SpecError

_UNUSED = "masked_spec_embed"  # only for training, and many checkpoints lack it
_SHORTEST = 0.1  # seconds. The convolutions of a CTC model need some samples


class Recognizer(ABC):
    """Weights are float32, since with fewer bits a row's text would depend on the shape of its batch."""

    def __init__(self, kind: Any, folder: Path, device: str) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        safely = {"trust_remote_code": False}
        model, loading = kind.from_pretrained(folder, dtype=torch.float32, output_loading_info=True, **safely)
        if lacking := sorted(name for name in loading["missing_keys"] if _UNUSED not in name):
            raise SpecError(f"{folder} lacks weights such as {lacking[0]}, so it would give random texts")
        self.model, self.device = model.to(device).eval(), device
        self.extractor = transformers.AutoFeatureExtractor.from_pretrained(folder, **safely)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **safely)
        self.rate: int = self.extractor.sampling_rate

    def features(self, samples: np.ndarray) -> Any:
        """Of one window, and without the model, so that another thread can make them."""
        return self.extractor(samples, sampling_rate=self.rate, return_tensors="pt")[self.model.main_input_name][0]

    @abstractmethod
    def texts(self, windows: list[Any]) -> list[str]:
        """From their `features`."""


class Whisper(Recognizer):
    """Each window is padded to 30 s by itself, so its neighbours do not matter."""

    def __init__(self, folder: Path, device: str, language: str | None) -> None:
        super().__init__(transformers.WhisperForConditionalGeneration, folder, device)
        self.options: dict[str, Any] = {"do_sample": False, "num_beams": 1, "return_timestamps": False}
        if getattr(self.model.generation_config, "is_multilingual", False):
            # Without a stated task it may translate, and a fine-tuned model may force another language.
            self.model.generation_config.forced_decoder_ids = self.model.config.forced_decoder_ids = None
            self.options |= {"task": "transcribe", "language": language and self._token_of(language)}
        elif language and language.lower() not in ("en", "english"):
            raise SpecError(f"{folder} knows only English, and not the language {language!r}")

    def _token_of(self, language: str) -> str:
        from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

        token = f"<|{TO_LANGUAGE_CODE.get(language.lower(), language.lower())}|>"
        if token not in self.model.generation_config.lang_to_id:
            raise SpecError(f"the model does not know the language {language!r}. Give one such as 'de' or 'german'")
        return token

    @torch.inference_mode()
    def texts(self, windows: list[Any]) -> list[str]:
        tokens = self.model.generate(torch.stack(windows).to(self.device), **self.options)
        return [text.strip() for text in self.tokenizer.batch_decode(tokens, skip_special_tokens=True)]


class Ctc(Recognizer):
    """Greedy, and without a language model."""

    def __init__(self, folder: Path, device: str, language: str | None) -> None:
        super().__init__(transformers.AutoModelForCTC, folder, "cpu" if language else device)
        if language:  # as in MMS, which has an adapter and a vocabulary for each
            self.tokenizer.set_target_lang(language)
            self.model.load_adapter(language)
            self.model, self.device = self.model.to(device).eval(), device
        config = self.model.config
        # Other models let padding into their group norms or convolutions, with or without a mask.
        self.ignores_padding = (
            config.model_type in ("wav2vec2", "hubert", "wavlm")
            and config.feat_extract_norm == "layer"
            and not getattr(config, "add_adapter", False)
            and not getattr(config, "conv_pos_batch_norm", False)
        )
        self.pads = self.ignores_padding and not device.startswith("cpu")  # a CPU gains nothing by a batch

    def features(self, samples: np.ndarray) -> Any:
        return super().features(np.pad(samples, (0, max(round(_SHORTEST * self.rate) - len(samples), 0))))

    @torch.inference_mode()
    def texts(self, windows: list[Any]) -> list[str]:
        labels = self._of_padded(windows) if self.pads else [self._labels(each[None])[0] for each in windows]
        return [self._text(each.tolist()) for each in labels]

    def _labels(self, inputs: torch.Tensor, **options: Any) -> torch.Tensor:
        return self.model(inputs.to(self.device), **options).logits.argmax(-1)

    def _of_padded(self, windows: list[Any]) -> list[torch.Tensor]:
        lengths, inputs = torch.tensor(list(map(len, windows))), torch.nn.utils.rnn.pad_sequence(windows, True)
        mask = (torch.arange(inputs.shape[1]) < lengths[:, None]).long().to(self.device)
        frames = self.model._get_feat_extract_output_lengths(lengths).tolist()
        return [labels[:count] for labels, count in zip(self._labels(inputs, attention_mask=mask), frames)]

    def _text(self, labels: list[int]) -> str:
        """Tokens such as ``<unk>`` go only now, since the blank among them keeps doubled letters apart."""
        text = self.tokenizer.decode(labels)
        for token in {*self.tokenizer.all_special_tokens} - {getattr(self.tokenizer, "word_delimiter_token", None)}:
            text = text.replace(token, "")
        return " ".join(text.split())
