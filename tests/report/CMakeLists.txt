dpdemo_test(charts SOURCES charts_test.cpp documents_test.cpp USES dpdemo_report dpdemo_test_support)
