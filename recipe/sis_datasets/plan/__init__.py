"""A spec to files, splits and buckets, pinned once for all tasks."""
