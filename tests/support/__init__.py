"""Data, servers and functions that the tests make for themselves."""
