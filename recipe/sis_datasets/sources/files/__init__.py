"""Bytes to runs of rows, one file per format."""
