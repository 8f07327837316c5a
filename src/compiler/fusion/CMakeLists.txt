castiron_component(fusion SOURCES chains.cpp fuse.cpp group.cpp in_place.cpp inner_graphs.cpp layout.cpp partition.cpp
                                  print.cpp view_index.cpp USES graph)
