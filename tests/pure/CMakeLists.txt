# Proves that planning and estimating are pure computation. Every object of these libraries is linked in, with
# no runtime, data reader or back end to resolve a symbol against.
set(libraries dpdemo_graph dpdemo_models dpdemo_plan dpdemo_parallel dpdemo_estimate)
add_executable(plan_alone plan_alone.cpp)
dpdemo_configure(plan_alone)
target_compile_options(plan_alone PRIVATE -O0)
list(TRANSFORM libraries REPLACE "(.+)" "$<TARGET_FILE:\\1>" OUTPUT_VARIABLE archives)
target_link_libraries(plan_alone PRIVATE -Wl,--whole-archive ${archives} -Wl,--no-whole-archive dpdemo_toml
                                         system::zip)
add_dependencies(plan_alone ${libraries})
add_test(NAME Pure.PlansAndEstimatesWithNoRuntime COMMAND plan_alone)
set_tests_properties(Pure.PlansAndEstimatesWithNoRuntime PROPERTIES TIMEOUT 60)
