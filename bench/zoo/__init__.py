"""Models for the benchmark and the model tests, exported on demand and cached."""
