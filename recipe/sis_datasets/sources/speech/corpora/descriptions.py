"""The published corpora. Each has a function for its files of text, and a description of where its files lie."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ....errors import DataError
from ..entries import Wrong, seconds
from . import plain_texts, stm, tables
from .published import ALWAYS, EMPTY_FILE, NO_AUDIO, NO_TEXT, CorpusDescription, Defect
from .records import RecordReader, TextFile, TextRecord

_ENGLISH = {"language": "en"}
_TABS: dict[str, Any] = {"delimiter": "\t", "quoting": 3}
_PARTS = "(?P<split>train|dev|test)"


def _table(make: Callable[..., TextRecord], numbers: Sequence[str] = (), **options: Any) -> RecordReader:
    """:param make: gets a row, from which it takes the columns that it uses, and the file"""

    def records(file: TextFile) -> Iterator[TextRecord]:
        for line, row in tables.rows_of(file, numbers, **options):
            try:
                if isinstance(row, Wrong):
                    raise row
                yield make(row, file)._replace(line=line)
            except Wrong as error:
                yield TextRecord(line, problem=str(error))
            except KeyError as error:
                raise DataError(f"{file.name}: it has no column {error}, as this corpus's tables do") from None

    return records


def _genders(file: TextFile) -> Iterator[tuple[str, dict[str, Any]]]:
    """LibriVox's readers, as ``19 | F | ...``."""
    rows = (line.split("|") for _, line in file.lines() if "|" in line and not line.startswith(";"))
    return ((speaker.strip(), {"gender": gender.strip()}) for speaker, gender, *_ in rows)


def _named_in(pattern: str, file: TextFile) -> str | None:
    found = re.search(pattern, file.place)
    return found[1] if found else None


# LibriSpeech


def _librispeech(file: TextFile) -> Iterator[TextRecord]:
    for record in plain_texts.keyed_lines(file):
        yield record._replace(speaker="".join(record.audio).partition("-")[0])


LIBRISPEECH = CorpusDescription(
    sought="files such as dev-clean/19/198/19-198.trans.txt and 19-198-0000.flac",
    texts=r"(?P<split>[^/]+)/\d+/\d+/\d+-\d+\.trans\.txt",
    audio=r"(?P<split>[^/]+)/\d+/\d+/\d+-\d+-\d+\.(flac|wav)",
    records=_librispeech,
    speakers=r"SPEAKERS\.TXT",
    speaker_facts=_genders,
    columns=_ENGLISH,
    folder="LibriSpeech",
)


# LibriTTS and LibriTTS-R


def _libritts(file: TextFile) -> Iterator[TextRecord]:
    for number, line in file.lines():
        key, *texts = line.split("\t")
        if len(texts) == 2:
            yield TextRecord(number, texts[1], [key], speaker=key.partition("_")[0], more={"original_text": texts[0]})
        else:
            yield TextRecord(number, audio=[key], id=key, problem="it lacks the written or the spoken text")


LIBRITTS = CorpusDescription(
    sought="files such as dev-clean/84/121123/84_121123.trans.tsv and 84_121123_000007_000001.wav",
    texts=r"(?P<split>[^/]+)/\d+/\d+/\d+_\d+\.trans\.tsv",
    audio=r"(?P<split>[^/]+)/\d+/\d+/\d+_\d+_\d+_\d+\.(wav|flac)",
    records=_libritts,
    speakers=r"SPEAKERS\.txt",
    speaker_facts=_genders,
    columns=_ENGLISH,
    defects=[
        Defect("the release's file is damaged", ALWAYS, "#1092_134562_000013_000004"),
        Defect("LibriTTS-R lacks some of LibriTTS's clips", NO_AUDIO, "/LibriTTS_R/"),
    ],
    folder="LibriTTS|LibriTTS_R",
)


# Multilingual LibriSpeech

_MLS = r"(?:mls_(?P<name>[a-z]+)(_opus)?/)?" + _PARTS


def _mls(file: TextFile) -> Iterator[TextRecord]:
    more = {"language": _named_in(r"/mls_([a-z]+)(_opus)?/\w+/[^/]+$", file)}
    for record in plain_texts.keyed_lines(file):
        yield record._replace(speaker="".join(record.audio).partition("_")[0], more=more)


MLS = CorpusDescription(
    sought="files such as mls_german/train/transcripts.txt and train/audio/10087/10388/10087_10388_000000.flac",
    texts=_MLS + r"/transcripts\.txt",
    audio=_MLS + r"/audio/\d+/\d+/\d+_\d+_\d+\.(flac|opus)",
    records=_mls,
    speakers=r"metainfo\.txt",
    speaker_facts=_genders,
    folder=r"mls_(?!lm_)[a-z]+(_opus)?",
)


# Common Voice


def _common_voice(row: dict[str, Any], file: TextFile) -> TextRecord:
    path, said, speaker = row.pop("path") or "", row.pop("sentence") or "", row.pop("client_id")
    in_name = re.match(r"common_voice_(.+)_\d+\.", path)
    row["language"] = row.pop("locale", None) or (in_name and in_name[1])
    return TextRecord(0, said.strip(), [path], path.rpartition(".")[0] or path, speaker=speaker, more=row)


COMMON_VOICE = CorpusDescription(
    sought="files such as de/train.tsv and de/clips/common_voice_de_1.mp3. Other layouts are for 'transcripts'",
    texts=r"(?P<name>[^/]+)/(?P<split>train|dev|test|validated|invalidated|other)\.tsv",
    audio=r"(?P<name>[^/]+)/clips/[^/]+\.mp3",
    records=_table(_common_voice, ["up_votes", "down_votes"], **_TABS),
    on_request=["validated", "invalidated", "other"],
    defects=[Defect("the release's file is empty", EMPTY_FILE)],
    folder=r"cv-corpus-[\w.-]+",
    sign="/common_voice_",
    advice="A clip's text is sought in all six tables. If you have kept only some, name one in split",
)


# TED-LIUM 3


def _tedlium(file: TextFile) -> Iterator[TextRecord]:
    for record in stm.read(file):
        talk, label = "".join(record.audio), (record.more or {}).get("stm_label") or ""
        gender = label.rpartition(",")[2]
        yield record._replace(
            id=f"{file.stem}-{record.line - 1}",
            recording=talk,
            speaker=talk,
            text=re.sub(r"\{(\w+)\}", r"[\1]", record.text or ""),  # sclite takes braces for alternatives
            channel=None,
            more={"gender": gender if gender in ("male", "female") else None},
        )


TEDLIUM = CorpusDescription(
    sought="files such as legacy/dev/stm/AlGore_2009.stm and legacy/dev/sph/AlGore_2009.sph",
    texts=rf"legacy/{_PARTS}/stm/[^/]+\.stm",
    audio=rf"legacy/{_PARTS}/sph/[^/]+\.sph",
    records=_tedlium,
    columns=_ENGLISH,
    same_place=(r"/data/(?=(sph|stm)/[^/]+$)", "/legacy/train/"),  # which is a link that copies often lose
    folder="TEDLIUM_release-3",
)


# LJ Speech


def _ljspeech(row: dict[str, Any], file: TextFile) -> TextRecord:
    return TextRecord(0, (row["spoken"] or "").strip(), [row["id"] or ""], more={"original_text": row["written"]})


LJSPEECH = CorpusDescription(
    sought="metadata.csv and files such as wavs/LJ001-0001.wav",
    texts=r"metadata\.csv",
    audio=r"wavs/LJ\d+-\d+\.wav",
    records=_table(_ljspeech, names=["id", "written", "spoken"], delimiter="|", quoting=3),
    columns={"gender": "female", **_ENGLISH},
    folder=r"LJSpeech-[\d.]+",
)


# VCTK, both 0.92 with its two microphones and 0.80


def _vctk(file: TextFile) -> Iterator[TextRecord]:
    said = " ".join(line for _, line in file.lines())
    yield TextRecord(0, said, [file.stem + "_{name}", file.stem], speaker=file.stem.partition("_")[0])


def _vctk_speakers(file: TextFile) -> Iterator[tuple[str, dict[str, Any]]]:
    for _, line in file.lines():
        if found := re.fullmatch(r"(\w+)\s+(\d+)\s+(\w)\s+(\w+(?: English)?)([^(]*).*", line):
            speaker, age, gender, accent, region = found.groups()
            facts = {"gender": gender, "age": int(age), "accent": accent, "region": " ".join(region.split()) or None}
            yield f"p{speaker}" if speaker.isdigit() else speaker, facts


VCTK = CorpusDescription(
    sought="files such as txt/p225/p225_001.txt and wav48_silence_trimmed/p225/p225_001_mic1.flac",
    texts=r"txt/[ps]\d+/[ps]\d+_\d+\.txt",
    audio=r"wav48(_silence_trimmed)?/[ps]\d+/[ps]\d+_\d+(_(?P<name>mic[12]))?\.(flac|wav)",
    records=_vctk,
    speakers=r"speaker-info\.txt",
    speaker_facts=_vctk_speakers,
    columns=_ENGLISH,
    default_name="mic1",
    defects=[
        Defect("the release lacks the texts of p315", NO_TEXT, "#p315_"),
        Defect("the release lacks the second microphone of p280", NO_AUDIO, r"#p280_\d+_mic2"),
        Defect("the release lacks some clips of p362", NO_AUDIO, "#p362_"),
    ],
    folder=r"VCTK-Corpus[\d.-]*",
)


# GigaSpeech

_PUNCTUATION = re.compile(r"\s*<(COMMA|PERIOD|QUESTIONMARK|EXCLAMATIONPOINT)>")
_NO_SPEECH = re.compile(r"(\s*<(SIL|NOISE|MUSIC|OTHER)>)+")


def _gigaspeech(file: TextFile) -> Iterator[TextRecord]:
    import ijson

    with file.open() as stream:
        try:
            for audio in ijson.items(stream, "audios.item", use_float=True):
                yield from (_gigaspeech_segment(segment, audio) for segment in audio.get("segments") or ())
        except ijson.JSONError as error:
            raise DataError(f"it is cut off, or no JSON: {str(error).splitlines()[0]}") from None
        except (KeyError, Wrong) as error:
            raise DataError(f"a segment of {audio.get('aid')} lacks a field, or has a wrong one: {error}") from None


def _gigaspeech_segment(segment: dict[str, Any], audio: dict[str, Any]) -> TextRecord:
    said, speaker = _PUNCTUATION.sub("", segment["text_tn"]).strip(), segment.get("speaker")
    return TextRecord(
        text=said,
        audio=[audio["aid"]],
        id=segment["sid"],
        recording=audio["aid"],
        start=seconds(segment["begin_time"], "start"),
        end=seconds(segment["end_time"], "end"),
        speaker=None if speaker == "N/A" else speaker,
        more={"original_text": segment["text_tn"], "source": audio.get("source")},
        splits=[subset.strip("{}").lower() for subset in segment["subsets"]],
        dropped="it is marked as no speech" if _NO_SPEECH.fullmatch(said) else None,
    )


GIGASPEECH = CorpusDescription(
    sought="GigaSpeech.json and files such as audio/podcast/P0000/POD0000000001.opus",
    texts=r"GigaSpeech\.json",
    audio=r"(POD|YOU|AUD)\d+\.(opus|wav|flac)",
    records=_gigaspeech,
    columns=_ENGLISH,
    on_request=["l", "m", "s", "xs"],
    shares_audio=True,
    folder="GigaSpeech",
    advice='If you have downloaded a smaller part, name it, as in split="xs"',
)


# VoxPopuli


def _voxpopuli(row: dict[str, Any], file: TextFile) -> TextRecord:
    session, language = row["session_id"], _named_in(r"asr_([a-z]+)[^/]*$", file)
    return TextRecord(
        text=row["normed_text"],
        audio=[f"{session}_original", f"{session}_{language}"],
        id=f"{session}-{row['id_']}",
        recording=session,
        start=seconds(row["start_time"], "start"),
        end=seconds(row["end_time"], "end"),
        speaker=None if row["speaker_id"] == "None" else row["speaker_id"],
        more={"original_text": row["original_text"], "gender": row["gender"], "language": language},
        splits=[row["split"] or "invalid"],
    )


VOXPOPULI = CorpusDescription(
    sought="a table such as asr_en.tsv.gz and files such as original/2013/20130114-0900-PLENARY-1_original.ogg",
    texts=r"asr_(?P<name>[a-z]{2}(_accented)?)\.tsv",
    audio=r"\d{8}-[^/]*_(original|[a-z]{2})\.ogg",
    records=_table(_voxpopuli, delimiter="|", quoting=0),
    on_request=["invalid"],
    shares_audio=True,
)


# FLEURS

_FLEURS = r"(?:(?P<name>[a-z]{2,3}_[a-z0-9_]+)/)?"


def _fleurs(row: dict[str, Any], file: TextFile) -> TextRecord:
    more = {name: row[name] for name in ("original_text", "gender", "sentence_id")}
    more["language"] = _named_in(r"/([a-z]{2,3}_[a-z0-9_]+)/[^/]+$", file)
    return TextRecord(0, row["spoken"], [row["file"] or ""], more=more)


FLEURS = CorpusDescription(
    sought="files such as de_de/train.tsv and de_de/audio/train/1234.wav, or that folder as train.tar.gz",
    texts=rf"{_FLEURS}{_PARTS}\.tsv",
    audio=rf"{_FLEURS}(audio/)?{_PARTS}/\d+\.wav",
    records=_table(
        _fleurs, names=["sentence_id", "file", "original_text", "spoken", "letters", "samples", "gender"], **_TABS
    ),
    sign=r"/[a-z]{2,3}_[a-z0-9_]+/(audio/)?\w+/\d{12,}\.wav",
)

DESCRIPTIONS = {
    "librispeech": LIBRISPEECH,
    "libritts": LIBRITTS,
    "mls": MLS,
    "commonvoice": COMMON_VOICE,
    "tedlium": TEDLIUM,
    "ljspeech": LJSPEECH,
    "vctk": VCTK,
    "gigaspeech": GIGASPEECH,
    "voxpopuli": VOXPOPULI,
    "fleurs": FLEURS,
}
