"""Matplotlib figures, drawn without pyplot. `softcount.plot` is their public face."""
