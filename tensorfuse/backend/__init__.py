"""The backend contract, what engines share, and one subpackage per engine."""
