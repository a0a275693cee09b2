"""Every figure in docs/benchmarks.md. Run `make bench`, or `python -m benchmarks SECTION`."""
