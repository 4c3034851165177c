dpdemo_test(runtime SOURCES cluster_test.cpp faults_test.cpp ranks_test.cpp runtime_test.cpp
            USES dpdemo_cpu dpdemo_links dpdemo_mpirun dpdemo_test_support)
target_compile_definitions(runtime_test PRIVATE DPDEMO_PROGRAM="$<TARGET_FILE:dpdemo>")
