castiron_test(llvm SOURCES addresses_test.cpp image_test.cpp target_test.cpp tile_test.cpp USES machines)
