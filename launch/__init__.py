"""A file for each engine that runs a sweep's jobs. `--launch` names the file; `base` is the contract."""
