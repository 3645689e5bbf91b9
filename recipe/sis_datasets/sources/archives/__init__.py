"""
Zips and tars whose files are read without unpacking them to disk.

Planning takes a `scan` of each archive. In a compressed tar that also notes access points, from which a task can
decompress just its own stretch. A task gets its files from `contents`.
"""
