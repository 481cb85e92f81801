"""Theano's dialect: its old paths and names, what is left out, and the habits that programs lean on."""
