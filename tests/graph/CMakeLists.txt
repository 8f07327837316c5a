castiron_test(graph SOURCES builder_test.cpp verify_test.cpp USES graph)
