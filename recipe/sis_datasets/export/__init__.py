"""Other formats: one driver, and a file for each format."""
