# Builds against an installed Tandem, or with -DTANDEM_GIT=URL against a clone that it makes.
cmake_minimum_required(VERSION 3.21)
project(tandem_examples LANGUAGES C)

if(TANDEM_GIT)
    include(FetchContent)
    FetchContent_Declare(tandem GIT_REPOSITORY ${TANDEM_GIT} GIT_TAG HEAD)
    FetchContent_MakeAvailable(tandem)
elseif(NOT TARGET tandem::tandem)
    find_package(tandem 0.1 REQUIRED)
endif()

foreach(name generate concurrent plan)
    add_executable(${name} ${name}.c)
    target_link_libraries(${name} PRIVATE tandem::tandem)
endforeach()
