"""What ``tensorfuse.config`` is made from: the table of Theano's options, and the places that set them."""
