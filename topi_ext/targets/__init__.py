"""What a schedule reads from a CPU or a GPU."""
