castiron_component(fusion SOURCES fuse.cpp in_place.cpp layout.cpp partition.cpp print.cpp view_index.cpp USES graph)
