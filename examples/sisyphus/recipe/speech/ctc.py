"""A small CTC model and its greedy search. config/training.py pastes this file into RETURNN's config."""

import returnn.frontend as rf
import torch
from returnn.config import get_global_config
from returnn.datasets.util.vocabulary import Vocabulary
from returnn.forward_iface import ForwardCallbackIface
from returnn.tensor import Tensor, TensorDict

WINDOW, HOP = 512, 320  # samples


def vocabulary() -> Vocabulary:
    return Vocabulary.create_vocab(**get_global_config().typed_value("extern_data")["classes"]["vocab"])


def get_model(**_: object) -> torch.nn.Module:
    """The last class is the blank."""
    return torch.nn.Sequential(
        torch.nn.Conv1d(WINDOW // 2 + 1, 64, 5, padding="same"),
        torch.nn.ReLU(),
        torch.nn.Conv1d(64, 64, 5, padding="same", dilation=4),
        torch.nn.ReLU(),
        torch.nn.Conv1d(64, vocabulary().num_labels + 1, 1),
    )


def scores_of(model: torch.nn.Module, audio: Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Log probabilities as (batch, frame, class), and each sequence's frames."""
    spectra = torch.stft(audio.raw_tensor[..., 0], WINDOW, HOP, window=torch.hann_window(WINDOW), return_complex=True)
    frames = audio.dims[1].dyn_size_ext.raw_tensor // HOP + 1
    return model(spectra.abs().log1p()).transpose(1, 2).log_softmax(-1), frames


def train_step(*, model: torch.nn.Module, extern_data: TensorDict, **_: object) -> None:
    (scores, frames), labels = scores_of(model, extern_data["data"]), extern_data["classes"]
    lengths, blank = labels.dims[1].dyn_size_ext.raw_tensor, scores.shape[-1] - 1
    loss = torch.nn.functional.ctc_loss(scores.transpose(0, 1), labels.raw_tensor, frames, lengths, blank)
    rf.get_run_ctx().mark_as_loss(name="ctc", loss=loss)


def forward_step(*, model: torch.nn.Module, extern_data: TensorDict, **_: object) -> None:
    scores, frames = scores_of(model, extern_data["data"])
    batch, time, classes = rf.get_run_ctx().expected_outputs["scores"].dims
    time.dyn_size_ext.raw_tensor = frames
    rf.get_run_ctx().mark_as_output(scores, "scores", dims=[batch, time, classes])


class GreedySearch(ForwardCallbackIface):
    def init(self, **_: object) -> None:
        self.vocab, self.words = vocabulary(), {}

    def process_seq(self, *, seq_tag: str, outputs: TensorDict, **_: object) -> None:
        best = torch.from_numpy(outputs["scores"].raw_tensor).argmax(-1).unique_consecutive().tolist()
        pieces = [self.vocab.labels[label] for label in best if label < self.vocab.num_labels]
        self.words[seq_tag] = "".join(pieces).replace("▁", " ").strip()

    def finish(self, **_: object) -> None:
        with open("words.py", "w", encoding="utf-8") as file:
            print(self.words, file=file)


forward_callback = GreedySearch
