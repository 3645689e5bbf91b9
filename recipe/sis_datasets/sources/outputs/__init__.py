"""Earlier outputs as a source: their rows for the main job, and references to them for `add_columns`."""
