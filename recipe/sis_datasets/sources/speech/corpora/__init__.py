"""
Corpora as they are downloaded, and anyone's own recordings with their transcripts.

`gathering` puts the files of folders and archives into a `tree`. A `layout` says which of them are texts and which are
audio, reads the texts as `records`, and has `matching` find each record's audio. There are two layouts: `published`,
which the `descriptions` fill in, and `own`.
"""
