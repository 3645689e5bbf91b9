"""JSON lines and JSON values. `reader` gives the rows."""
