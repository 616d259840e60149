"""What both the tests and the benchmarks need: real programs on loopback, and their input."""
