"""The few things that the alias table needs and that the rest of tensorfuse has no use for."""
