"""Relating fitted classes to other columns, in steps, so that those cannot change the classes."""
