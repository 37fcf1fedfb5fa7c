"""Reading and writing at indices that are known only at run time."""
