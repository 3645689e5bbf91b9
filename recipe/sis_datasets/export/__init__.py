"""Text, HDF5 and OggZip, each written once and resumably."""
