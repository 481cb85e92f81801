"""A function in the terms of another library. Nothing is run here."""
