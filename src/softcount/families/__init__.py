"""The distributions that a class can have. A family only counts and updates; it has no loop."""
