"""Connects the engine to trio, and through a thread to blocking and asyncio code."""
