dpdemo_test(plan SOURCES phases_test.cpp plan_test.cpp traffic_test.cpp verify_test.cpp USES dpdemo_train dpdemo_test_support)
