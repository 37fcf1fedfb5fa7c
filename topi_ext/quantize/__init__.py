"""Between floats and small integers, and exact products of those."""
