dpdemo_test(cli SOURCES cli_test.cpp memory_test.cpp own_data_test.cpp USES dpdemo_test_support)
dpdemo_test(studies SOURCES studies_test.cpp USES dpdemo_test_support)
dpdemo_test(doctor SOURCES doctor_test.cpp USES dpdemo_doctor dpdemo_test_support)
dpdemo_test(speed SOURCES speed_test.cpp USES dpdemo_test_support)
