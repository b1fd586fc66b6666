"""Answers that fit a schema: `--output-schema`, and `output_schema` in the Python API."""
