dpdemo_test(estimate SOURCES cards_test.cpp recorded_test.cpp replay_test.cpp USES dpdemo_estimate dpdemo_train)
