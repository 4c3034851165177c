# Short programs that use dpdemo as a library. Each is also a test, which fails unless the program works.
add_executable(train_step train_step.cpp)
dpdemo_configure(train_step)
target_link_libraries(train_step PRIVATE dpdemo_train)
add_test(NAME Examples.TrainStep COMMAND train_step)
set_tests_properties(Examples.TrainStep PROPERTIES TIMEOUT 180)
