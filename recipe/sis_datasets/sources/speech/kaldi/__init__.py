"""Kaldi data folders: `lines` reads their files, `folder` joins them, and `split` puts the rows in order."""
