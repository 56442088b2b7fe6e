"""scikit-learn estimators, thin over `fit`. Their labels run from 0 to K - 1."""
