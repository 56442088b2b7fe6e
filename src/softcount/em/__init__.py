"""One pass over the data, the loop that repeats it, and the search over starts."""
