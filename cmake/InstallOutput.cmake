# Runs during installation: installs the output of `command` as the file `destination`.
cmake_path(ABSOLUTE_PATH destination BASE_DIRECTORY "${CMAKE_INSTALL_PREFIX}/")
set(staged "$ENV{DESTDIR}${destination}")
cmake_path(GET destination PARENT_PATH folder)

message(STATUS "Installing: ${staged}")
file(INSTALL DESTINATION "${folder}" TYPE DIRECTORY FILES "" MESSAGE_NEVER)
execute_process(COMMAND ${command} OUTPUT_FILE "${staged}" COMMAND_ERROR_IS_FATAL ANY)
file(CHMOD "${staged}" PERMISSIONS OWNER_READ OWNER_WRITE GROUP_READ WORLD_READ)
list(APPEND CMAKE_INSTALL_MANIFEST_FILES "${destination}")
