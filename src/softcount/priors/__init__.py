"""Parameters as random variables: priors as pseudo-counts, and their variational posteriors."""
