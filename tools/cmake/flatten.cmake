# cmake -DROOT=FOLDER -DFROM=FILE -DTO=FILE -P flatten.cmake
#
# Replaces each #include "..." with that file under ROOT, since an OpenCL driver has no files.
file(READ ${FROM} text)
while(text MATCHES "\n#include \"([^\"]+)\"")
    set(line "${CMAKE_MATCH_0}")
    file(READ ${ROOT}/${CMAKE_MATCH_1} included)
    string(REPLACE "${line}" "\n${included}" text "${text}")
endwhile()
file(WRITE ${TO} "${text}")
