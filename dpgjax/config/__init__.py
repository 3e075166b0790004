"""The schema, and the one place where its names become objects."""
