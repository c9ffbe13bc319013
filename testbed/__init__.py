"""Starts real servers and plays the platform, for the tests, the benchmarks and the demo."""
