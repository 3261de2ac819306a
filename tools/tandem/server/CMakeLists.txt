# core/ knows neither HTTP nor any protocol, and a protocol knows only core/. Batches use both, so
# they are built even without the server.
td_check_includes(tools/tandem/server USES tools/tandem/common)
td_check_includes(tools/tandem/server/core USES tools/tandem/common)
file(GLOB sources CONFIGURE_DEPENDS core/*.c)
foreach(protocol openai responses anthropic)
    td_check_includes(tools/tandem/server/${protocol}
        USES tools/tandem/common tools/tandem/server/core)
    file(GLOB own CONFIGURE_DEPENDS ${protocol}/*.c)
    list(APPEND sources ${own})
endforeach()
add_library(td_protocols STATIC ${sources})
target_link_libraries(td_protocols PUBLIC td_common Threads::Threads)
list(FILTER sources INCLUDE REGEX "/tables.c$")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS -Wno-missing-field-initializers)
if(NOT TANDEM_SERVER)
    return()
endif()

pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(td_server STATIC ${sources} ${CMAKE_CURRENT_BINARY_DIR}/page_template.c)
target_link_libraries(td_server PUBLIC td_protocols PkgConfig::MICROHTTPD)

# The page is one file, with its style and its own scripts in this order.
set(scripts page/base.js page/markdown.js page/store.js page/chat.js page/live.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
    page/page.html page/page.css ${scripts})
file(READ page/page.html page)
file(READ page/page.css STYLE)
set(SCRIPT "")
foreach(script IN LISTS scripts)
    file(READ ${script} text)
    string(APPEND SCRIPT "${text}")
endforeach()
string(CONFIGURE "${page}" page @ONLY)

string(HEX "${page}" bytes)
string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes ${bytes})
file(CONFIGURE OUTPUT page_template.c @ONLY CONTENT [=[
#include "server/page.h"
const char srv_page_template[] = {@bytes@ 0};
]=])
