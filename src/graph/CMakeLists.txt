dpdemo_library(graph
  SOURCES arithmetic.cpp build.cpp freeze.cpp fuse.cpp gradient.cpp graph.cpp layers.cpp prune.cpp
  USES dpdemo_core)
