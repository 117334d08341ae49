"""The engine itself: the queue of commands, and the wardens and keepers that run them."""
