"""Earlier outputs, views and `save_to_disk` folders."""
