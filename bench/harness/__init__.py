"""The benchmark behind `bench/run`. To add rows, add a file to `areas`."""
