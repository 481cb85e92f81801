"""What backends receive: the rewritten graph, and the passes that make it."""
