"""Passes MCP between clients and wrapped servers. `_api/relaying.py` says how those are reached.

alone          one package as the whole server, under `--only`
together       the prompts and resources of all packages, side by side
relayer        sends a client's request on, and brings the server's requests back
call           one such request, as a call in the runtime
parking        the calls that wait for a client of 2026-07-28 to come back with input
answers        a server's answer, untouched or in the client's revision
subscriptions  who has subscribed to which resource
notices        what servers say outside any call
"""
