"""Resizing by the nearest element, or by linear interpolation."""
