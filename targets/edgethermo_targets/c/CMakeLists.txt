# Written by edgethermo. Each model in this folder becomes two libraries, built with your project's toolchain:
#
#   add_subdirectory(sdk)
#   target_link_libraries(firmware PRIVATE edgethermo::NAME edgethermo::NAME_selftest)
#
# The optimisation level is your project's. Unoptimised, a step takes many times the time and the stack.
cmake_minimum_required(VERSION 3.13)
project(edgethermo_sdk C)

file(GLOB selftests CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" "*_selftest.c")
foreach(selftest IN LISTS selftests)
    string(REGEX REPLACE "_selftest\\.c$" "" model "${selftest}")
    foreach(part "${model}" "${model}_selftest")
        add_library(edgethermo_${part} STATIC "${part}.c")
        add_library(edgethermo::${part} ALIAS edgethermo_${part})
        target_include_directories(edgethermo_${part} PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
        target_compile_features(edgethermo_${part} PRIVATE c_std_99)
        if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
            # The trees count on arithmetic that is done as written.
            target_compile_options(edgethermo_${part} PRIVATE -ffp-contract=off -fno-fast-math)
        endif()
    endforeach()
    target_link_libraries(edgethermo_${model}_selftest PUBLIC edgethermo_${model})

    if(NOT CMAKE_CROSSCOMPILING AND CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
        add_executable(${model}_example "${model}_example.c")
        target_link_libraries(${model}_example PRIVATE edgethermo_${model}_selftest)
    endif()
endforeach()
