dpdemo_test(claims SOURCES command_test.cpp verdicts_test.cpp USES dpdemo_claims dpdemo_test_support)
