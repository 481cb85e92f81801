"""Theano's old paths, its pickles, and the import hook that lets old programs run unchanged."""
