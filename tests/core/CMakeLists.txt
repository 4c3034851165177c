dpdemo_test(core USES dpdemo_core)
