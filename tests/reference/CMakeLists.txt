castiron_test(reference SOURCES ordering_test.cpp primitives_test.cpp run_test.cpp USES reference)
