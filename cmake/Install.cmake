# The program and its modules share a folder, as in the build, and bin/dpdemo is a link to it. Every path
# between the parts is relative, so an installation can be moved.
foreach(target dpdemo dpdemo_cuda dpdemo_mpi)
  if(TARGET ${target})
    install(TARGETS ${target} DESTINATION ${DPDEMO_PROGRAM_DIR})
    # Otherwise CMake pads the build's search path with empty entries, which mean the current folder.
    set_target_properties(${target} PROPERTIES BUILD_WITH_INSTALL_RPATH ON)
  endif()
endforeach()

install(DIRECTORY configs models DESTINATION ${CMAKE_INSTALL_DATADIR}/dpdemo FILES_MATCHING PATTERN *.toml)
if(SKBUILD)
  return() # pip is building the Python package, which needs no more and has a command of its own
endif()

file(RELATIVE_PATH program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR}/dpdemo/dpdemo)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/link)
file(CREATE_LINK ${program} ${PROJECT_BINARY_DIR}/link/dpdemo SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/link/dpdemo TYPE BIN)

# The documents keep their places, so that the links between them hold.
install(DIRECTORY data docs TYPE DOC)
install(DIRECTORY examples TYPE DOC FILES_MATCHING PATTERN *.ipynb)
install(FILES README.md LICENSE TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright) # where Debian looks for it

# The program writes its own man page and completion.
function(dpdemo_install_output destination)
  install(CODE "
    set(command ${CMAKE_CROSSCOMPILING_EMULATOR} [[$<TARGET_FILE:dpdemo>]] ${ARGN})
    set(destination [[${destination}]])
    include([[${CMAKE_CURRENT_FUNCTION_LIST_DIR}/InstallOutput.cmake]])")
endfunction()
dpdemo_install_output(${CMAKE_INSTALL_MANDIR}/man1/dpdemo.1.gz --man-page COMMAND gzip -9n)
dpdemo_install_output(${CMAKE_INSTALL_DATADIR}/bash-completion/completions/dpdemo --completion bash)
dpdemo_install_output(${CMAKE_INSTALL_DATADIR}/zsh/site-functions/_dpdemo --completion zsh)
dpdemo_install_output(${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d/dpdemo.fish --completion fish)

set(DPDEMO_MAINTAINER "dpdemo maintainers" CACHE STRING "The Maintainer field of the .deb: NAME <ADDRESS>")
set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_PACKAGE_CONTACT ${DPDEMO_MAINTAINER})
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "trains convolutional networks on one device or several")
set(CPACK_PACKAGE_DESCRIPTION "\
dpdemo trains data-parallel or model-parallel, in mixed precision, and shows
what a second GPU buys and where memory ends. With no GPU, it does the same on
CPU cores. NVIDIA's libraries and MPI are loaded only by runs that need them.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS dataset-fashion-mnist)
set(CPACK_DPDEMO_PROGRAM_DIR ${DPDEMO_PROGRAM_DIR})
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/PrepareDeb.cmake)
include(CPack)
