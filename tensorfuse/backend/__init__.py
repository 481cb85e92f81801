"""The backend contract, the code that drives any backend, and one subpackage per engine."""
