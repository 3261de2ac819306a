/* With STANDIN_NARRATE=1, the stand-in says on stderr when a context is created or destroyed, and
 * when cuBLAS is loaded. */
#pragma once

#include <cstdio>
#include <cstdlib>
#include <string>

namespace standin
{

inline void narrate(const std::string &event)
{
    if (std::getenv("STANDIN_NARRATE"))
        std::fprintf(stderr, "(%s)\n", event.c_str());
}

} // namespace standin
