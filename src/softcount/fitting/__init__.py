"""From a user's call to a checked result: `fit`, `steps`, `Fit`, findings and the model file."""
