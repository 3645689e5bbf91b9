"""Column types and Arrow arrays: infer, widen, cast exactly and serialise alike every time."""
