"""The ten published corpora in miniature, with made-up texts. Each clip has a length of its own."""

import bz2
import gzip
import io
import json
import lzma
import os
import tarfile
import zipfile
from dataclasses import dataclass, field
from functools import cache
from itertools import count

from sis_datasets import open_dataset

from .data import clip, samples_of, tar_bytes, write

RATE = 16_000


def sound(seconds, ending, rate=RATE):
    format, subtype = {"sph": ("NIST", None), "opus": ("OGG", "OPUS")}.get(ending, (ending.upper(), None))
    return clip(seconds, rate, format=format, subtype=subtype, seed=round(seconds * 100))


def packed(name, files):
    """The archive that the name's ending stands for. A tuple is a link, as in `tar_bytes`."""
    if name.endswith(".zip"):
        with zipfile.ZipFile(sink := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
            for member, content in files.items():
                archive.writestr(member, content)
        return sink.getvalue()
    compress = {
        "gz": gzip.compress,
        "tgz": gzip.compress,
        "bz2": lambda data: bz2.compress(data, 1),
        "xz": lzma.compress,
    }
    return compress.get(name.rpartition(".")[2], bytes)(tar_bytes(files.items()))


def rows_by_split(out):
    """Each row with `seconds` as its audio has them."""
    found = open_dataset(out)
    splits = {name: rows.with_format("arrow")[:].to_pylist() for name, rows in _named(found).items()}
    for row in (row for rows in splits.values() for row in rows if row.get("audio")):
        samples, rate = samples_of(row["audio"]["bytes"])
        row["seconds"] = round(len(samples) / rate, 2)
    return {name: sorted(rows, key=lambda row: row["id"]) for name, rows in splits.items()}


def _named(found):
    return found if isinstance(found, dict) else {"train": found}


@dataclass
class Miniature:
    folder: str  # that it unpacks to, below the download's
    downloads: dict = field(default_factory=dict)  # by name, an archive's members or a file's content
    rows: dict = field(default_factory=dict)  # by split: id, speaker, text, start and seconds
    dropped: int = 0
    first: dict = field(default_factory=dict)  # further columns of the first split's first row
    _tenths: count = field(default_factory=lambda: count(3))

    def clip(self, split, key, speaker, text, ending, rate=RATE):
        seconds = next(self._tenths) / 10
        self.rows.setdefault(split, []).append((key, speaker, text, 0, seconds))
        return sound(seconds, ending, rate)

    def download(self, folder):
        contents = {name: packed(name, c) if isinstance(c, dict) else c for name, c in self.downloads.items()}
        return write(folder, contents)

    def unpack(self, folder):
        for name, content in self.downloads.items():
            beside, members = (
                ((folder / name).parent, content) if isinstance(content, dict) else (folder, {name: content})
            )
            write(beside, {member: value for member, value in members.items() if not isinstance(value, tuple)})
            for member, (_, target) in ((m, value) for m, value in members.items() if isinstance(value, tuple)):
                (beside / member).parent.mkdir(parents=True, exist_ok=True)
                os.symlink(target, beside / member)
        return folder / self.folder

    def check(self, out):
        found = rows_by_split(out)
        shown = {s: [(r["id"], r["speaker"], r["text"], r["start"], r["seconds"]) for r in found[s]] for s in found}
        assert shown == {split: sorted(rows) for split, rows in self.rows.items()}
        assert {name: found[next(iter(self.rows))][0][name] for name in self.first} == self.first
        assert json.loads((out / "stats.json").read_text())["dropped"] == self.dropped


READERS = ";ID  |SEX| SUBSET |MINUTES| NAME\n19   | F | dev-clean | 1.0 | A\n26   | M | test-other | 1.0 | |B|C\n"


def librispeech():
    mini = Miniature("LibriSpeech", first={"gender": "F", "language": "en"})
    for part, speaker, texts in [("dev-clean", "19", ["CHAPTER ONE", "IT'S LATE"]), ("test-other", "26", ["THE END"])]:
        folder, keys = f"LibriSpeech/{part}/{speaker}/198", [f"{speaker}-198-{n:04d}" for n in range(len(texts))]
        clips = {
            f"{folder}/{key}.flac": mini.clip(part.replace("-", "_"), key, speaker, text, "flac")
            for key, text in zip(keys, texts)
        }
        mini.downloads[f"{part}.tar.gz"] = {
            "LibriSpeech/LICENSE.TXT": "Free.\n",
            **dict(reversed(clips.items())),
            f"{folder}/{speaker}-198.trans.txt": "".join(f"{key} {text}\n" for key, text in zip(keys, texts)),
            "LibriSpeech/SPEAKERS.TXT": READERS,
        }
    return mini


def libritts():
    mini = Miniature("LibriTTS", dropped=1, first={"gender": "F", "original_text": '"Dr. Who," in 1963.'})
    texts = {
        ("dev-clean", "19_198"): {"000000_000000": '"Doctor Who," in nineteen sixty three.', "000001_000002": "No."},
        ("train-other-500", "1092_134562"): {"000013_000003": "Whole.", "000013_000004": None},
    }
    for (part, chapter), said in texts.items():
        files, lines, speaker = {"LibriTTS/SPEAKERS.txt": READERS}, [], chapter.partition("_")[0]
        folder = f"LibriTTS/{part}/{chapter.replace('_', '/')}"
        for number, text in said.items():
            key, written = f"{chapter}_{number}", mini.first["original_text"] if not mini.rows else text or "Lost."
            audio = mini.clip(part.replace("-", "_"), key, speaker, text, "wav", 24_000) if text else b"RIFF"
            files |= {f"{folder}/{key}.wav": audio, f"{folder}/._{key}.wav": b"\0\5\26\7"}
            files |= {f"{folder}/{key}.normalized.txt": text or "Lost.", f"{folder}/{key}.original.txt": written}
            lines.append(f"{key}\t{written}\t{text or 'Lost.'}")
        files[f"{folder}/{chapter}.trans.tsv"] = "\n".join(lines) + "\n"
        files[f"{folder}/{chapter}.book.tsv"] = "".join(f"{line}\ttrue\t12.5\n" for line in lines)
        mini.downloads[f"{part}.tar.gz"] = files
    return mini


def mls():
    mini = Miniature("mls_german", first={"gender": "M", "language": "german"})
    files = {
        "mls_german/metainfo.txt": " SPEAKER | GENDER | PARTITION | MINUTES\n 7 | M | train | 1\n 8 | F | dev | 1\n"
    }
    for split, speaker, texts in [
        ("train", "7", ["grüß gott", "zwei"]),
        ("dev", "8", ["drei"]),
        ("test", "8", ["vier"]),
    ]:
        keys = [f"{speaker}_{len(split)}0_{n:06d}" for n in range(len(texts))]
        for key, text in zip(keys, texts):
            path = f"mls_german/{split}/audio/{speaker}/{len(split)}0/{key}.flac"
            files[path] = mini.clip(split, key, speaker, text, "flac")
        files[f"mls_german/{split}/transcripts.txt"] = "".join(f"{key}\t{text}\n" for key, text in zip(keys, texts))
        files[f"mls_german/{split}/segments.txt"] = "".join(f"{key}\tbook.mp3\t1.0\t2.0\n" for key in keys)
    mini.downloads["mls_german.tar.gz"] = files
    return mini


def commonvoice():
    mini = Miniature("cv-corpus-17.0-2024-03-15/de", first={"gender": "male", "language": "de", "up_votes": 2})
    header = "client_id\tpath\tsentence\tup_votes\tdown_votes\tage\tgender\taccents\tvariant\tlocale\tsegment\n"
    said = [
        ("train", '"Herein, rief sie.'),
        ("train", '"Gut."'),
        ("dev", "007"),
        ("test", "NA"),
        ("other", "Wer weiß."),
    ]
    tables, files = dict.fromkeys(("train", "dev", "test", "validated", "invalidated", "other"), header), {}
    for number, (split, text) in enumerate(said):
        key = f"common_voice_de_{number}"
        files[f"clips/{key}.mp3"] = mini.clip(split, key, f"0{number}e1", text, "mp3", 48_000)
        for table in [split, *["validated"] * (split != "other")]:
            tables[table] += f"0{number}e1\t{key}.mp3\t{text}\t2\t0\t\t{'male' * (not number)}\t\t\tde\t\n"
    del mini.rows["other"]
    files |= {f"{name}.tsv": table for name, table in tables.items()} | {"reported.tsv": "sentence\treason\n"}
    mini.downloads["cv-corpus-17.0-2024-03-15-de.tar.gz"] = {f"{mini.folder}/{name}": f for name, f in files.items()}
    return mini


def tedlium():
    mini, files = Miniature("TEDLIUM_release-3", first={"recording": "Ann_2009", "language": "en"}), {}
    talks = [("train", "data", "Ann_2009", "<NA>"), ("dev", "legacy/dev", "Bob_2010X", "<o,f0,male>")]
    for split, folder, talk, label in [*talks, ("test", "legacy/test", "Cy_2011", "<o,f0,female>")]:
        files[f"{folder}/sph/{talk}.sph"] = sound(4 + len(files), "sph")
        files[f"{folder}/stm/{talk}.stm"] = (
            f"{talk} 1 {talk} 0.5 1.25 {label} <unk> it 's {split}\n"
            f"{talk} 1 inter_segment_gap 1.25 2 <o,,unknown> ignore_time_segment_in_scoring\n"
            f"{talk} 1 {talk} 2 3.5 {label} well {{NOISE}} then\n"
        )
        mini.rows[split] = [
            (f"{talk}-0", talk, f"<unk> it 's {split}", 0.5, 0.75),
            (f"{talk}-2", talk, "well [NOISE] then", 2, 1.5),
        ]
    files |= {f"legacy/train/{kind}": (tarfile.SYMTYPE, f"../../data/{kind}") for kind in ("sph", "stm")}
    files["speaker-adaptation/dev/sph/Ann_2009.sph"] = tarfile.SYMTYPE, "../../../data/sph/Ann_2009.sph"
    mini.downloads["TEDLIUM_release-3.tgz"] = {f"{mini.folder}/{name}": value for name, value in files.items()}
    return mini


def ljspeech():
    mini = Miniature("LJSpeech-1.1", first={"original_text": "In 1455", "gender": "female"})
    said = {"LJ001-0001": ("In 1455", "In fourteen fifty-five"), "LJ001-0002": ('"Open, 2', '"Open, two')}
    files = {f"wavs/{key}.wav": mini.clip("train", key, None, text, "wav", 22_050) for key, (_, text) in said.items()}
    files["metadata.csv"] = "".join(f"{key}|{written}|{text}\n" for key, (written, text) in said.items())
    mini.downloads["LJSpeech-1.1.tar.bz2"] = {f"{mini.folder}/{name}": value for name, value in files.items()}
    return mini


def vctk():
    mini = Miniature(".", dropped=2, first={"gender": "F", "age": 23, "region": "Southern England"})
    files = {
        "speaker-info.txt": "ID  AGE  GENDER  ACCENTS  REGION COMMENTS \np225  23  F    English    Southern  England\n"
        "p280  25  F    Unknown  France (mic2 files unavailable)\np315  18  M    American  New  England\n"
        "p362  29  F    American\ns5  22  F  British\n",
        "txt/p362/p362_002.txt": "Never heard.\n",
        "wav48_silence_trimmed/p315/p315_001_mic1.flac": sound(0.2, "flac", 48_000),
        "wav48_silence_trimmed/log.txt": "trimmed\n",
    }
    for key, text in {
        "p225_001": "Please call.",
        "p280_001": "One mic.",
        "p362_001": "Here.",
        "s5_001": "Last.",
    }.items():
        speaker = key.partition("_")[0]
        audio = mini.clip("train", f"{key}_mic1", speaker, text, "flac", 48_000)
        files[f"txt/{speaker}/{key}.txt"] = f"{text}\n"
        for mic in ["mic1", *["mic2"] * (speaker != "p280")]:
            files[f"wav48_silence_trimmed/{speaker}/{key}_{mic}.flac"] = audio
    mini.downloads["VCTK-Corpus-0.92.zip"] = files
    return mini


def gigaspeech():
    mini = Miniature(".", dropped=1, first={"original_text": "WELL <COMMA> YES <PERIOD>", "source": "podcast"})
    segments = {
        "POD0000000001": [(0.5, 1.5, "WELL <COMMA> YES <PERIOD>", "WELL YES", "XL L XS"), (2, 3.5, "NO", "NO", "XL")],
        "POD0000000002": [(0, 1, "<MUSIC>", None, "DEV"), (1, 2.25, "WHO <QUESTIONMARK>", "WHO", "DEV")],
        "POD0000000003": [(0.25, 2, "THE TEST", "THE TEST", "TEST")],
        "POD0000000004": [],
    }
    audios, files = [], {}
    for aid, said in segments.items():
        listed, path = [], f"P0000/{aid}.opus"
        for number, (start, end, tagged, text, subsets) in enumerate(said):
            sid, braced = f"{aid}_S{number:07d}", [f"{{{name}}}" for name in subsets.split()]
            times = {"begin_time": start, "end_time": end}
            listed.append({"sid": sid, "speaker": "N/A", **times, "text_raw": "", "text_tn": tagged, "subsets": braced})
            if text:
                mini.rows.setdefault(subsets.split()[0].lower(), []).append((sid, None, text, start, end - start))
        files[path] = sound(4, "opus")
        facts = {"duration": 4, "sample_rate": 16_000, "channels": 1, "source": "podcast"}
        subsets = sorted({name for segment in listed for name in segment["subsets"]})
        audios.append({"aid": aid, "path": f"audio/podcast/{path}", **facts, "subsets": subsets, "segments": listed})
    document = json.dumps({"dataset": "GigaSpeech", "language": "EN", "audios": audios}, indent=1)
    mini.downloads = {"GigaSpeech.json": document, "audio/podcast/P0000.tgz": files}
    return mini


def voxpopuli():
    mini = Miniature(".", dropped=1, first={"original_text": 'Herr "Präsident"!', "gender": "male", "language": "de"})
    header = "id_|paragraph_id|session_id|speaker_id|original_text|normed_text|decoded|start_time|end_time|cer|wer|vad"
    lines, sessions = [f"{header}|split|gender"], ["20130114-0900-PLENARY-1", "20130115-0900-PLENARY-2"]
    said = [
        ("train", 0, "0123", '"Herr ""Präsident""!"', "herr präsident", 0.5, 2),
        ("train", 1, "None", "", "ohne namen", 1, 2.25),
        ("dev", 0, "96", "Danke.", "danke", 2.5, 3.5),
        ("dev", 0, "96", "…", "", 3.5, 3.75),
        ("test", 1, "97", "Ende.", "ende", 2.5, 3),
        ("invalid", 1, "97", "Falsch.", "falsch", 0, 1),
    ]
    for number, (split, at, speaker, written, text, start, end) in enumerate(said):
        key, session = f"de_2013011{at}-09:01:02_{number}", sessions[at]
        lines.append(
            f"{key}|p|{session}|{speaker}|{written}|{text}|x|{start}|{end}|0.1|0.2|[[{start}, {end}]]|{split}|male"
        )
        if text and split != "invalid":
            row = f"{session}-{key}", None if speaker == "None" else speaker, text, start, end - start
            mini.rows.setdefault(split, []).append(row)
    recordings = {f"original/2013/{name}_original.ogg": sound(4, "ogg") for name in [*sessions, "20130116-0900-OTHER"]}
    table = gzip.compress("\n".join([*lines, ""]).encode())
    mini.downloads = {"asr_de.tsv.gz": table, "raw_audios/original_2013.tar": recordings}
    return mini


def fleurs():
    mini = Miniature("de_de", first={"original_text": '"Satz" 1.', "gender": "FEMALE", "language": "de_de"})
    for split, texts in {"train": ["satz eins", "satz zwei"], "dev": ["satz drei"], "test": ["satz vier"]}.items():
        lines, clips = [], {}
        for number, text in enumerate(texts, 1):
            key = f"1000000000000{len(split)}{number}"
            clips[f"{split}/{key}.wav"] = mini.clip(split, key, None, text, "wav")
            samples = round(mini.rows[split][-1][-1] * RATE)
            lines.append(f'{number}\t{key}.wav\t"Satz" {number}.\t{text}\t{" ".join(text)} |\t{samples}\tFEMALE\n')
        mini.downloads |= {f"de_de/{split}.tsv": "".join(lines), f"de_de/audio/{split}.tar.gz": clips}
    return mini


_MAKERS = librispeech, libritts, mls, commonvoice, tedlium, ljspeech, vctk, gigaspeech, voxpopuli, fleurs
NAMES = [maker.__name__ for maker in _MAKERS]


@cache
def miniature(name):
    return _MAKERS[NAMES.index(name)]()
