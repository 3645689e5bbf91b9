"""The functions of the example configs. Sisyphus hashes them by module and name."""
