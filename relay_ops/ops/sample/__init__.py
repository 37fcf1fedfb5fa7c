"""Reading an image between its pixels."""
