# dpdemo once more for scripts/checks/threads, with ThreadSanitizer in the files that start threads or hand them
# data. The linker takes these objects in place of the libraries' own, and all the rest is shared with the build.
set(threaded
  backends/cpu/cpu_device.cpp backends/cpu/streams.cpp
  data/parallel.cpp data/prefetcher.cpp data/sampler.cpp
  links/channels.cpp links/cluster_watch.cpp links/host_link.cpp links/mpi_transport.cpp links/notices.cpp
  runtime/executor.cpp runtime/link_check.cpp runtime/ranks.cpp runtime/stall_watch.cpp runtime/stop_signals.cpp
  train/feed.cpp train/trainer.cpp)
list(TRANSFORM threaded PREPEND ${PROJECT_SOURCE_DIR}/src/)

add_library(dpdemo_threaded OBJECT EXCLUDE_FROM_ALL ${threaded})
dpdemo_configure(dpdemo_threaded)
target_compile_options(dpdemo_threaded PRIVATE -fsanitize=thread -O1 -g1)
target_link_libraries(dpdemo_threaded PRIVATE dpdemo_train dpdemo_cpu)
set_target_properties(dpdemo_threaded PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # or they would be linted twice

# Ours come first, so that their copies of inline functions are the ones kept.
add_executable(dpdemo_tsan EXCLUDE_FROM_ALL $<TARGET_OBJECTS:dpdemo_threaded> $<TARGET_OBJECTS:dpdemo>)
get_target_property(libraries dpdemo LINK_LIBRARIES)
list(FILTER libraries EXCLUDE REGEX "::") # headers alone, and known only in src/cli
target_link_libraries(dpdemo_tsan PRIVATE ${libraries})
target_link_options(dpdemo_tsan PRIVATE -fsanitize=thread LINKER:--allow-multiple-definition)
set_target_properties(dpdemo_tsan PROPERTIES LINKER_LANGUAGE CXX RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
