castiron_component(driver SOURCES build.cpp dump.cpp parallel.cpp signature.cpp USES passes cpu llvm plan
                   LIBRARIES Threads::Threads)
