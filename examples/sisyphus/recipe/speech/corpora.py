import posixpath


def short_enough(duration_ms):
    return duration_ms <= 20_000


def drop_long_clips(dataset):
    return dataset.filter(short_enough, input_columns="duration_ms")


def row_per_clip(batch):
    """People's Speech has a line per recording, with parallel lists of its clips."""
    clips = batch["training_data"]
    return {
        "name": [name for lists in clips for name in lists["name"]],
        "text": [label for lists in clips for label in lists["label"]],
    }


def flac_name(row):
    return row["__key__"].removeprefix("./") + ".flac"


def mp3_name(row):
    return posixpath.basename(row["__key__"]) + ".mp3"


def row_per_recording(dataset):
    """A segment list has a row per segment, and `Lookup` needs one per key."""
    recordings = {}
    for segment in dataset:
        recordings.setdefault(segment["recording"], []).append(segment)
    return type(dataset).from_dict({"recording": list(recordings), "segments": list(recordings.values())})


def cut_segments(batch, lookup, transcode):
    rows = {"id": [], "text": [], "audio": [], "seconds": []}
    for key, audio in zip(batch["__key__"], batch["flac"]):
        for number, segment in enumerate(lookup({"__key__": key})["segments"]):
            part = {"array": audio.read(segment["start"], segment["end"]), "sampling_rate": audio["sampling_rate"]}
            row = {"id": f"{key}/{number:04d}", "text": segment["text"], **transcode({"audio": part})}
            for name, values in rows.items():
                values.append(row[name])
    return rows
