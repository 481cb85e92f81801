"""From primitives to lazy arrays and steps."""
