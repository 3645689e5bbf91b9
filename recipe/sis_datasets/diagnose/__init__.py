"""status, resume, verify, peek and repair."""
