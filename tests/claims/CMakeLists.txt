dpdemo_test(claims USES dpdemo_lab dpdemo_test_support)
