castiron_test(format USES handmade SOURCES container_test.cpp file_test.cpp)
