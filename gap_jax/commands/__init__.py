"""A file for each group of commands. Each imports what it needs when it runs, so help and mistakes are answered at once."""
