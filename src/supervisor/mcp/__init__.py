"""The MCP front end: a client of the runtime's socket. Its tools are public; these modules not."""
