"""One file for each method; `common` holds the fields that they share."""
