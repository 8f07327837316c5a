find_package(fmt REQUIRED)

castiron_component(support SOURCES dtype.cpp error.cpp file.cpp tensor.cpp text.cpp)
# Header-only keeps libfmt out of the runtime's dependencies. The compile-time format checks of
# fmt 9 do not parse with Clang 20 and later.
target_link_libraries(castiron_support PUBLIC fmt::fmt-header-only Threads::Threads)
target_compile_definitions(castiron_support PUBLIC CASTIRON_VERSION="${PROJECT_VERSION}"
                                                   $<$<VERSION_LESS:${fmt_VERSION},11>:FMT_CONSTEVAL=>)
