"""Per-sample rules: streams, and epochs over data that is at hand."""
