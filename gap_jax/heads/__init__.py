"""From a condition to a chunk of actions, by `loss` and `sample`."""
