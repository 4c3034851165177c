dpdemo_library(plan
  SOURCES balance.cpp cost.cpp cuts.cpp events.cpp lower.cpp memory.cpp packing.cpp plan.cpp program.cpp recompute.cpp
          schedule.cpp search.cpp shards.cpp staged_graph.cpp state.cpp update.cpp verify.cpp
  USES dpdemo_graph)
