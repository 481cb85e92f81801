"""Typed variables, the nodes that join them, and ways to walk and rebuild them."""
