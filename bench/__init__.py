"""castiron's benchmarks, and the networks that they share with the tests and the demo."""
