include(dim.cmake)
