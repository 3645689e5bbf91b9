"""Units through the transform and the map in workers, into the bucket's writer."""
