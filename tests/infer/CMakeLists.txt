dpdemo_test(infer
  SOURCES commands_test.cpp passes_test.cpp transfer_test.cpp
  USES dpdemo_infer dpdemo_test_support)
