# CPack runs this on the staged files, before it packs them.
if(NOT CPACK_GENERATOR STREQUAL DEB)
  return()
endif()
set(prefix ${CPACK_TEMPORARY_DIRECTORY}${CPACK_PACKAGING_INSTALL_PREFIX})
set(programs ${prefix}/${CPACK_DPDEMO_PROGRAM_DIR})

# A package must not look for libraries in the folders of the machine that built it.
file(REMOVE_RECURSE ${programs}/runtime)
file(GLOB files ${programs}/*)
foreach(file IN LISTS files)
  file(RPATH_REMOVE FILE ${file})
endforeach()

# Debian's zsh has a folder of its own for packages.
if(EXISTS ${prefix}/share/zsh/site-functions)
  file(RENAME ${prefix}/share/zsh/site-functions ${prefix}/share/zsh/vendor-completions)
endif()

# CPACK_DEBIAN_PACKAGE_SHLIBDEPS would make the modules' libraries required as well.
function(packages_needed result file)
  find_program(shlibdeps dpkg-shlibdeps)
  if(NOT shlibdeps)
    message(FATAL_ERROR "dpkg-shlibdeps is missing. Install dpkg-dev.")
  endif()
  set(folder ${CPACK_TOPLEVEL_DIRECTORY}/shlibdeps)
  file(WRITE ${folder}/debian/control "")
  execute_process(COMMAND ${shlibdeps} --warnings=0 -O ${file} WORKING_DIRECTORY ${folder}
                  OUTPUT_VARIABLE line ERROR_VARIABLE errors RESULT_VARIABLE status OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "A .deb must be built against Debian's or Ubuntu's own libraries:\n${errors}")
  endif()
  string(REPLACE "shlibs:Depends=" "" line "${line}")
  set(${result} "${line}" PARENT_SCOPE)
endfunction()

packages_needed(CPACK_DEBIAN_PACKAGE_DEPENDS ${programs}/dpdemo)
if(EXISTS ${programs}/libdpdemo_mpi.so)
  packages_needed(packages ${programs}/libdpdemo_mpi.so)
  string(REGEX MATCH "lib[a-z]*mpi[^,]*" CPACK_DEBIAN_PACKAGE_SUGGESTS "${packages}")
endif()
