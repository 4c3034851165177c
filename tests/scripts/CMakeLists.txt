add_test(NAME Scripts.SetUpRunAndTest COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts_test.sh ${PROJECT_SOURCE_DIR})
set_tests_properties(Scripts.SetUpRunAndTest PROPERTIES TIMEOUT 180)

foreach(part layout man bash zsh fish)
  add_test(NAME Installed.${part} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install_test.sh ${PROJECT_BINARY_DIR} ${part})
  set_tests_properties(Installed.${part} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300)
endforeach()

add_test(NAME Resume.AfterRandomKills COMMAND ${PROJECT_SOURCE_DIR}/scripts/checks/kills 4)
set_tests_properties(Resume.AfterRandomKills PROPERTIES ENVIRONMENT DPDEMO=$<TARGET_FILE:dpdemo> SKIP_RETURN_CODE 77
                     TIMEOUT 600)

add_test(NAME Manual.LinksAndReadingPath COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/manual_test.sh ${PROJECT_SOURCE_DIR})
set_tests_properties(Manual.LinksAndReadingPath PROPERTIES TIMEOUT 60)
