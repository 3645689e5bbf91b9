PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# A second environment holds the oldest supported Hugging Face libraries, torch, MosaicML's library, lhotse, what
# i6_core needs, and the speech models.
PEERS = $(VENV)-peers
SCRIPT ?= targets
# lhotse needs torch, whose import would slow other peers down. So its benchmarks have an environment of their own.
# It also imports urllib3 without asking for it.
WITH_LHOTSE = $(filter corpora speech training,$(SCRIPT))
BENCH = $(VENV)-bench$(if $(WITH_LHOTSE),-lhotse)$(if $(filter models,$(SCRIPT)),-models)
TORCH ?= torch==2.13.0
# Only what is imported gets compiled, and that once, though the tests start a thousand processes.
INSTALL = pip install -q --no-compile
WITH_PROGRAMS = PATH="$(abspath $(VENV))/programs/bin:$$PATH"
# Some tests of each part, which take seconds and need no other program.
QUICK = test_files.py test_reach.py columns plan choose views lookup audio/test_audio.py transport/test_hub.py \
	$(addprefix sources/files/test_,folders.py tables.py webdataset.py) sources/speech/test_kaldi.py \
	$(addprefix engine/test_,bad_rows.py buckets.py changed_sources.py) steps/test_filter.py outputs/test_references.py \
	diagnose/test_status.py exports/test_references.py training/test_batches.py jobs/test_hashes.py
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo environments test test-quick test-slurm lint benchmark

demo: $(VENV)/.product
	$(BIN)/python examples/demo.py demo-output
	$(BIN)/sis-datasets status demo-output/prepared
	$(BIN)/sis-datasets peek demo-output/prepared --index 42

environments: $(VENV)/.tests $(PEERS)/.ready $(VENV)/.programs

test: environments
	$(WITH_PROGRAMS) $(BIN)/pytest -n 4 --ignore tests/peers
	$(WITH_PROGRAMS) $(PEERS)/bin/pytest -n 2 tests/peers tests/hf

test-quick: $(VENV)/.tests
	$(BIN)/pytest -q -n auto --maxprocesses 8 $(addprefix tests/,$(QUICK))

# Needs root, and installs Debian's Slurm packages if they are missing.
test-slurm: $(VENV)/.tests
	tests/slurm/with-slurm $(BIN)/pytest -n 2 -m slurm tests/slurm

lint: $(VENV)/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

ifeq ($(SCRIPT),targets)
benchmark: $(BENCH)/.ready $(BENCH)-lhotse/.ready
	$(BENCH)/bin/python benchmarks/targets.py --lhotse $(BENCH)-lhotse/bin/python $(ARGS)
else
benchmark: $(BENCH)/.ready
	$(BENCH)/bin/python benchmarks/$(SCRIPT).py $(ARGS)
endif

$(VENV)/.product: setup.py
	$(PYTHON) -m venv $(VENV)
	$(BIN)/$(INSTALL) -e .
	touch $@

$(VENV)/.tests: $(VENV)/.product
	$(BIN)/$(INSTALL) -e '.[test,lint]'
	touch $@

# After the first environment, since both write recipe/*.egg-info.
$(PEERS)/.ready: setup.py tests/peers/requirements.txt | $(VENV)/.tests
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/$(INSTALL) -e '.[asr]' '$(TORCH)' -r tests/peers/requirements.txt
	$(PEERS)/bin/$(INSTALL) --no-deps mosaicml-streaming librosa
	$(PEERS)/bin/python -m tests.support.models
	touch $@

# Some tests need sclite, or `rclone serve s3`, which Debian 12's rclone lacks. Without micromamba or these they skip.
$(VENV)/.programs: | $(VENV)/.product
	if command -v micromamba >/dev/null; then micromamba create -qy -p $(abspath $(VENV))/programs -c conda-forge rclone sctk; fi
	touch $@

$(VENV)-bench/.ready: setup.py benchmarks/requirements.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -e . -r benchmarks/requirements.txt
	touch $@

$(VENV)-bench-lhotse/.ready: setup.py
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install -q -e . '$(TORCH)' lhotse urllib3 returnn dm-tree psutil
	touch $@

$(VENV)-bench-models/.ready: setup.py
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/pip install -q -e '.[asr]' '$(TORCH)' piper-tts
	$(BENCH)/bin/python -m tests.support.models
	touch $@
