"""What needs the data again: choosing K, standard errors, tests, diagnostics and three steps."""
