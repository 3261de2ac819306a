pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)

td_check_includes(tools/tandem/server USES tools/tandem/common)
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(td_server STATIC ${sources} ${CMAKE_CURRENT_BINARY_DIR}/page.c)
target_link_libraries(td_server PUBLIC td_common PkgConfig::MICROHTTPD Threads::Threads)
set_source_files_properties(tables.c PROPERTIES COMPILE_OPTIONS -Wno-missing-field-initializers)

# The page is one file, and its policy names its script and its style by their hashes.
set(parts page/page.html page/page.css page/page.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${parts})
file(READ page/page.html page)
file(READ page/page.css STYLE)
file(READ page/page.js SCRIPT)
string(CONFIGURE "${page}" page @ONLY)

# The Base64 of a text's SHA-256, as a policy wants it.
function(td_policy_hash text out)
    set(digits ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/)
    string(SHA256 hex "${text}")
    foreach(at RANGE 0 63 3)
        string(SUBSTRING ${hex}00 ${at} 3 twelve_bits)
        foreach(shift 6 0)
            math(EXPR index "0x${twelve_bits} >> ${shift} & 63")
            string(SUBSTRING ${digits} ${index} 1 digit)
            string(APPEND encoded ${digit})
        endforeach()
    endforeach()
    string(SUBSTRING ${encoded} 0 43 encoded)
    set(${out} "'sha256-${encoded}='" PARENT_SCOPE)
endfunction()

td_policy_hash("${STYLE}" style_hash)
td_policy_hash("${SCRIPT}" script_hash)
string(HEX "${page}" bytes)
string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes ${bytes})
file(CONFIGURE OUTPUT page.c @ONLY CONTENT [=[
#include "server/page.h"
const char srv_page[] = {@bytes@ 0};
const char srv_page_policy[] = "default-src 'none'; connect-src 'self'; img-src data:; "
    "style-src @style_hash@; script-src @script_hash@; frame-ancestors 'none'; form-action 'none'";
]=])
