"""Changes to steps, and facts about them. ``program`` has their order."""
