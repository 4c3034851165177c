dpdemo_test(estimate USES dpdemo_estimate dpdemo_train)
