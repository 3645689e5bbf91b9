"""What is read: a file or folder for each kind of source, and the feed that they share."""
