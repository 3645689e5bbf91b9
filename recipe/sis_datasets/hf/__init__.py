"""The bridge to `datasets` and the Hub library. Each module imports them only when it is used."""
