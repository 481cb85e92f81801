"""Read the pickles that the real Theano wrote."""
