"""What runs a plan on a backend: the schedule, the driver, and the choice of engine."""
