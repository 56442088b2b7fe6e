"""Results as people read them. Each is built once, as blocks, and rendered as text or HTML."""
