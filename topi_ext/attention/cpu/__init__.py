"""The CPU schedules of attention, which never hold more than a few keys' scores."""
