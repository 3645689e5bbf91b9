"""Real RETURNN trainings, which need torch."""

import json
import shutil

import pytest
from returnn.config import Config

from support import data
from support.corpora import mix, spoken
from support.exports import stored
from support.sis import I6_CORE, WITHOUT_RETURNN, Setup, example_setup, needs_i6_core, needs_sisyphus
from support.torchrun import torchrun
from support.training import sequences

pytest.importorskip("torch", reason="needs torch; `make test` runs this in a second environment")


@needs_sisyphus
@needs_i6_core
@pytest.mark.skipif(not shutil.which("sclite"), reason="needs sclite; `make test` installs it")
def test_i6_core_trains_from_a_mixed_view_and_scores_against_our_stm(tmp_path):
    setup = example_setup(tmp_path, "tones", "voice", segments=80)
    (tmp_path / "recipe/i6_core").symlink_to(I6_CORE)
    setup.start("config/training.py")
    setup.wait(600)
    assert int(setup.output("training/words").read_text()) == 80 * 4
    assert float(setup.output("training/wer").read_text()) < 25
    assert setup.jobs_that_wrote(b"OggS") == {"TransformAndMapHuggingFaceDatasetJob"}
    assert not setup.jobs_that_wrote(b"WAVEfmt") | setup.jobs_that_wrote(b"fLaC\0")


@needs_sisyphus
@needs_i6_core
@pytest.mark.parametrize(
    "kind, start", [("ReturnnConfig", ""), ("ReturnnConfig", WITHOUT_RETURNN), ("ReturnnConfigV2", "")]
)
def test_i6_core_writes_a_config_that_returnn_reads(tmp_path, start, kind):
    out = stored(tmp_path / 'it\'s "out"', spoken([1]), spoken([2]))
    code = f"""
import pickle
from sisyphus import tk
from i6_core.returnn import {kind}
from sis_datasets.training import returnn_dataset
inner = returnn_dataset(tk.Path({str(out)!r}), seq_ordering="reverse")
nested = {{"class": "MetaDataset", "datasets": {{"a": inner}}, "data_map": {{"data": ("a", "data")}}}}
config = {kind}({{"train": nested, "dev": returnn_dataset({str(out)!r})}}, black_formatting=False)
pickle.loads(pickle.dumps(config)).write("returnn.config")
"""
    setup = Setup(tmp_path)
    (tmp_path / "i6_core").symlink_to(I6_CORE)
    setup.python(start + code)
    config = Config()
    config.load_file(str(tmp_path / "returnn.config"))
    for key in ("train", "dev"):
        found = sequences(config.typed_value(key), "data")
        assert {tag: len(samples) for tag, (samples,) in found.items()} == {"u1": 1360, "u2": 1920}


def test_two_ranks_with_two_workers_each_divide_the_sub_epochs(tmp_path):
    config = f"""#!rnn.py
import json, os, torch
import returnn.frontend as rf
from sis_datasets.training import returnn_dataset

train = returnn_dataset({str(mix(tmp_path))!r}, partition_epoch=2, seq_ordering="laplace:.10")
backend, device, behavior_version, task, num_epochs = "torch", "cpu", 37, "train", 2
torch_distributed = {{"backend": "gloo", "dataset_distribution": "shard", "reduce_type": "param", "param_sync_step": 1}}
torch_dataloader_opts = {{"num_workers": 2}}
extern_data, optimizer, batch_size, model = {{"data": {{"dim": 1}}}}, {{"class": "sgd"}}, 10**9, "./model"

def get_model(**_):
    return torch.nn.Linear(1, 1)

def train_step(*, model, extern_data, **_):
    rf.get_run_ctx().mark_as_loss(name="loss", loss=model(extern_data["data"].raw_tensor).square().mean())
    with open("seen-" + os.environ["RANK"], "a") as file:
        print(json.dumps(extern_data["seq_tag"].raw_tensor.tolist()), file=file)
"""
    (tmp_path / "train.config").write_text(config)
    with torchrun(2, data.ROOT / "examples/sisyphus/returnn_root/rnn.py", "train.config", cwd=tmp_path) as training:
        assert training.wait(300) == 0, (tmp_path / "torchrun.log").read_text()[-3000:]
    seen = [[tag for line in data.lines_in(tmp_path / f"seen-{rank}") for tag in json.loads(line)] for rank in (0, 1)]
    assert len(set(seen[0] + seen[1])) == len(seen[0] + seen[1]) == 60 and len(seen[1]) > 25
