"""Parquet: its rows, the bytes that they need, and pages too large for memory."""
