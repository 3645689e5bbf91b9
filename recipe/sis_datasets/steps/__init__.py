"""What happens to rows in the workers. A step knows no store, thread or file."""
