dpdemo_test(charts SOURCES charts_test.cpp USES dpdemo_pages dpdemo_test_support)
