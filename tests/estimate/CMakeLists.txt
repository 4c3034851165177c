dpdemo_test(estimate SOURCES cards_test.cpp replay_test.cpp USES dpdemo_estimate)
