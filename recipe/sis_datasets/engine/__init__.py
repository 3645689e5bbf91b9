"""The loop that fills a bucket, its workers, and the judge of stored work."""
