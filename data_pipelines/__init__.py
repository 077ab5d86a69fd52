"""The episode schema, its readers, RLDS storage and Grain pipelines. Imports no model and no simulator."""
