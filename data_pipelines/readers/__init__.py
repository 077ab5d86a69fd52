"""A file for each format of demonstrations. Each has `recognises(path)` and `open_source(path, options)`."""
