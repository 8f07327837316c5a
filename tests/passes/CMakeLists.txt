castiron_test(passes SOURCES random_test.cpp rewrites_test.cpp USES passes)
