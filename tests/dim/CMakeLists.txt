castiron_test(dim SOURCES algebra_test.cpp random_test.cpp USES dim)
