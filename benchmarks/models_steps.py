"""The processes of `models.py`."""

import gzip
import json
import re
import sys
import time
from itertools import permutations
from pathlib import Path

import numpy as np
import soundfile
import soxr

from support import models

RATE = 16_000
WHISPER_ROWS = 8  # as many as a call of `Transcribe` has on a CPU
DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]


def sentences():
    return [soxr.resample(models.spoken(text), models.RATE, RATE) for text in models.SENTENCES]


def make_clips(folder, count):
    """Of one to four sentences each, as a folder of FLACs and as an output."""
    from sis_datasets import prepare
    from sis_datasets.audio import Transcode

    rng, spoken = np.random.default_rng(0), sentences()
    (Path(folder) / "clips").mkdir()
    for number in range(int(count)):
        clip = models.joined([spoken[n] for n in rng.choice(len(spoken), rng.integers(1, 5))], 0.2, RATE)[0]
        soundfile.write(f"{folder}/clips/{number:05d}.flac", clip, RATE)
    prepare(f"{folder}/clips", out=f"{folder}/prepared", map_func=Transcode(duration_column="duration"))


def make_recording(folder, minutes, ending):
    rng, spoken, left = np.random.default_rng(0), sentences(), int(minutes) * 60 * RATE
    with soundfile.SoundFile(f"{folder}/talk.{ending}", "w", RATE, 1) as file:
        while left > 0:
            part = models.joined([spoken[n] for n in rng.choice(len(spoken), rng.integers(1, 5))], 0.3, RATE)[0]
            file.write(part[:left])
            left -= len(part)


def bare(folder, out, model, threads):
    """As `transformers` shows it. Whisper gets sorted batches, and wav2vec2, which must not be padded, single clips."""
    import torch
    import transformers

    torch.set_num_threads(int(threads))
    is_whisper, paths, texts = "whisper" in model, sorted(Path(folder).glob("clips/*")), {}
    kind = transformers.WhisperForConditionalGeneration if is_whisper else transformers.AutoModelForCTC
    network, processor = (each.from_pretrained(models.folder(model)) for each in (kind, transformers.AutoProcessor))
    order, size = sorted(paths, key=lambda path: -soundfile.info(path).frames), WHISPER_ROWS if is_whisper else 1
    with torch.inference_mode():
        for at in range(0, len(order), size):
            clips = [soundfile.read(path, dtype="float32")[0] for path in order[at : at + size]]
            inputs = processor(clips, sampling_rate=RATE, return_tensors="pt")
            if is_whisper:
                tokens = network.generate(inputs.input_features, language="en", task="transcribe")
                heard = processor.batch_decode(tokens, skip_special_tokens=True)
            else:
                heard = processor.batch_decode(network(inputs.input_values).logits.argmax(-1))
            texts |= zip(order[at : at + size], heard)
    Path(out, "texts.json").write_text(json.dumps([" ".join(texts[path].split()) for path in paths]))


def ours(folder, out, model, workers):
    from sis_datasets import add_columns
    from sis_datasets.speech import Transcribe

    step = Transcribe(models.folder(model), language="en" if "whisper" in model else None, device="cpu")
    add_columns(f"{folder}/prepared", out=out, map_func=step, num_proc=int(workers))


def waits(batch):
    """Stands for a GPU at 1,000 times real time."""
    lengths = [len(audio["array"]) for audio in batch["audio"]]
    began = time.monotonic()
    time.sleep(max(lengths) * len(lengths) / RATE / 1000)
    return {
        "frames": lengths,
        **{key: [value] * len(lengths) for key, value in (("began", began), ("ended", time.monotonic()))},
    }


def busy(folder, out):
    from sis_datasets import Batched, add_columns, open_dataset

    add_columns(f"{folder}/prepared", out=out, map_func=Batched(waits, seconds=480), num_proc=1)
    calls = open_dataset(out, "train").select_columns(["frames", "began", "ended"]).to_pandas().groupby("began")
    used = (calls.ended.max() - calls.began.max()).sum() / (calls.ended.max().max() - calls.began.max().min())
    padding = 1 - calls.frames.sum().sum() / (calls.frames.max() * calls.size()).sum()
    print(f"\nOne worker keeps a model of 1,000 times real time {used:.0%} busy, with {padding:.1%} of padding.")


def rows_of(out):
    from sis_datasets import open_dataset

    return open_dataset(out, "train").with_format("arrow")[:].to_pylist()


def agree(loop, *outputs):
    wanted = json.loads(Path(loop, "texts.json").read_text())
    assert all([row["hypothesis"] for row in rows_of(out)] == wanted for out in outputs)


def segment(folder, out, **options):
    from sis_datasets import prepare
    from sis_datasets.speech import Segment

    prepare(folder, out=out, map_func=Segment(**options), num_proc=1)


def prompts(folder, out):
    """A swap is a clip with the text of any other prompt."""
    from sis_datasets import prepare
    from sis_datasets.speech import ErrorRate, Transcribe

    lines = gzip.decompress(Path(folder, "core-sounds-en.txt.gz").read_bytes()).decode().splitlines()
    texts, paths = dict(line.split(": ", 1) for line in lines if ": " in line), sorted(Path(folder).glob("*.wav"))
    said = [re.sub(r"\d", lambda digit: f" {DIGITS[int(digit[0])]} ", texts[path.stem]) for path in paths]
    files, rate = {"data_files": list(map(str, paths)), "split": "train"}, ErrorRate()
    print("| Model | Threshold | Right texts kept | Swaps caught |\n|---|--:|--:|--:|")
    for model, language in ((models.WAV2VEC2, None), (models.WHISPER, "en")):
        step = Transcribe(models.folder(model), language=language)
        prepare("audiofolder", out=f"{out}/{model}", load_dataset_opts=files, map_func=step)
        heard = [row["hypothesis"] for row in rows_of(f"{out}/{model}")]
        cer = np.array([[rate({"text": text, "hypothesis": each})["cer"] for text in said] for each in heard])
        swaps = np.array([cer[pair] for pair in permutations(range(len(said)), 2)])
        for limit in (0.2, 0.3, 0.4):
            kept, caught = (cer.diagonal() <= limit).mean(), (swaps > limit).mean()
            print(f"| {model} | `cer <= {limit}` | {kept:.1%} of {len(said)} | {caught:.1%} of {len(swaps):,} |")

    clips, rates = zip(*map(soundfile.read, paths))
    samples, spans = models.joined(clips, 1.0, rates[0])
    Path(out, "joined").mkdir()
    soundfile.write(f"{out}/joined/all.wav", samples, rates[0])
    print("\n| `max_seconds` | Segments | Longest | Prompts found | Least covered | Segments over two prompts |")
    print("|--:|--:|--:|--:|--:|--:|")
    for longest in (30, 10, 4):
        segment(f"{out}/joined", f"{out}/cut-{longest}", max_seconds=longest)
        cuts = [(row["start"], row["start"] + row["duration"]) for row in rows_of(f"{out}/cut-{longest}")]
        shared = np.array([[max(min(b, end) - max(a, start), 0) for a, b in cuts] for start, end in spans])
        covered = shared.sum(axis=1) / [end - start for start, end in spans]
        found = (
            f"{(covered > 0.5).sum()} of {len(spans)} | {covered.min():.0%} | {((shared > 0).sum(axis=0) > 1).sum()}"
        )
        print(f"| {longest} | {len(cuts)} | {max(b - a for a, b in cuts):.1f} | {found} |")

    print("\n| Model | WER of the prompts one by one | As one clip |\n|---|--:|--:|")
    for model, language in ((models.WAV2VEC2, None), (models.WHISPER, "en")):
        prepare(
            f"{out}/joined", out=f"{out}/whole/{model}", map_func=Transcribe(models.folder(model), language=language)
        )
        heard = (" ".join(row["hypothesis"] for row in rows_of(f"{out}/{part}{model}")) for part in ("", "whole/"))
        print(f"| {model} |", *(f"{rate({'text': ' '.join(said), 'hypothesis': each})['wer']:.1%} |" for each in heard))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
