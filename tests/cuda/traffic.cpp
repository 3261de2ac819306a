#include "standin.h"

namespace standin
{
bool is_counting;
void count_global(unsigned, uint64_t, size_t)
{
}
void count_shared(const void *, size_t)
{
}
void count_meeting(bool)
{
}
void count_launch(const char *)
{
}
} // namespace standin
