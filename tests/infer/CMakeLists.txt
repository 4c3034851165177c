dpdemo_test(infer
  USES dpdemo_infer dpdemo_test_support)
