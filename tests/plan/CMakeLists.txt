dpdemo_test(plan USES dpdemo_train dpdemo_test_support)
