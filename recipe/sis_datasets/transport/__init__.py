"""A file anywhere to verified bytes: retry, resume, pipe, spool and cache."""
