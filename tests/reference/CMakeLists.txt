castiron_test(reference SOURCES primitives_test.cpp run_test.cpp USES reference)
