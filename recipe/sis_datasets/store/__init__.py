"""Shards, the commit log and the manifest. docs/storage.md describes the format."""
