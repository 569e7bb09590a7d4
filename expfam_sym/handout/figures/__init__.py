"""The figures of a handout. Each is omitted where its points cannot be computed."""
