"""From users' files and frames to checked columns, and the sources that a pass runs over."""
