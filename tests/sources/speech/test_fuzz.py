"""Any damage to a manifest gives a plan or one of our errors."""

import json
import random
import re

import pytest

from sis_datasets import SisDatasetsError
from sis_datasets.engine.planning import find_sources
from sis_datasets.spec import make_spec
from support import data
from support.speech import record

SUPERVISION = {"id": "s", "start": 0, "duration": 1, "custom": {"a": 1}, "alignment": {"word": [["a", 0, 1]]}}
RECORDING = {"id": "r", "sources": [{"type": "file", "channels": [0], "source": "a.wav"}], "transforms": []}
CUT = {"type": "MonoCut", "start": 0, "channel": 0, "recording": RECORDING, "supervisions": [SUPERVISION]}
MANIFESTS = {
    "kaldi": ("segments", "u r 0 1 0\nv r 1 -1\n"),
    "lhotse": ("cuts.json", json.dumps([CUT])),
    "nemo": ("m.json", '{"audio_filepath": "a.wav", "offset": 0, "duration": 1, "id": "a", "x": [1], "text": "a"}'),
    "bliss": (
        "c.xml",
        '<?xml version="1.0" encoding="utf-8"?><corpus name="c"><speaker-description name="s"><gender>male</gender>'
        '</speaker-description><recording name="r" audio="a.wav"><segment start="0" end="1" track="0">'
        '<speaker name="s"/><orth>a</orth></segment></recording></corpus>',
    ),
}
JUNK = rb'null [] {} "" -1 1e999 NaN true [[1],2] "\ud800" "\u0000" <segment/> <speaker-description/> <orth/>'.split()
JUNK += [b"9" * 30, b"\xff", b"\0", b"\n", b'"' + b"x" * 300 + b'"']


@pytest.mark.parametrize("builder", MANIFESTS)
def test_a_damaged_manifest_gives_a_plan_or_our_error(tmp_path, builder):
    record(tmp_path / "a.wav")
    (scp,), (name, text) = data.write(tmp_path, {"wav.scp": "r a.wav"}), MANIFESTS[builder]
    words, rng, outcomes = re.split(rb'("[^"]*"|\[\]|[\w.-]+|<[^>]*>)', text.encode()), random.Random(0), set()
    for _ in range(80):
        at = rng.randrange(len(words))
        (path,) = data.write(tmp_path, {name: b"".join([*words[:at], rng.choice(JUNK), *words[at + 1 :]])})
        spec = make_spec(builder, load_dataset_opts={"data_files": scp if builder == "kaldi" else path})
        try:
            outcomes.add(find_sources(spec, lambda count: None)[0].builder)
        except SisDatasetsError as error:
            assert str(tmp_path) in str(error)
            outcomes.add("refused")
    assert "refused" in outcomes
