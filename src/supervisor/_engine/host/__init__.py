"""The process that uses the engine: its threads, their rights, and what it can see in /proc."""
