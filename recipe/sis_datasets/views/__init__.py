"""Committed rows of all buckets as one: `open_dataset`, `follow` and `combine`."""
