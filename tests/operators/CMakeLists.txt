dpdemo_library(reference SOURCES gradient_check.cpp reference.cpp USES dpdemo_check)

# An object library, as the linker would drop tests that nothing refers to from a static one.
add_library(dpdemo_operator_suite OBJECT gan_suite.cpp suite.cpp)
dpdemo_configure(dpdemo_operator_suite)
target_compile_options(dpdemo_operator_suite PRIVATE -O0)
target_link_libraries(dpdemo_operator_suite PUBLIC dpdemo_reference GTest::gtest)

dpdemo_test(operator_table SOURCES table_test.cpp USES dpdemo_reference)
