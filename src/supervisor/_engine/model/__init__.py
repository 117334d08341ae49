"""What a command is asked to do and what became of it. Nothing here starts or watches a process."""
