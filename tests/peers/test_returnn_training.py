"""Real RETURNN trainings, which need torch."""

import shutil

import pytest

from support.sis import I6_CORE, example_setup, needs_i6_core, needs_sisyphus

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
