"""One file for each way to learn a policy. `config.method` names the file; `base` is the contract."""
