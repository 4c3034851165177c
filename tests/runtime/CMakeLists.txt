dpdemo_test(runtime USES dpdemo_cpu dpdemo_links dpdemo_mpirun dpdemo_test_support)
target_compile_definitions(runtime_test PRIVATE DPDEMO_PROGRAM="$<TARGET_FILE:dpdemo>")
