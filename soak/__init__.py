"""Drives a real `supervisor serve` hard, and judges it by what the kernel and the files show.

Of the product it imports only the clients and their requests.
`python -m soak --help` says how to run it.
"""
