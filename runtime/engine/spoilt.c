#include "engine/spoilt.h"

#define NOT_A_NUMBER "the model's output at position %u is not a number"
#define OTHER_CAUSES \
    "its file may be damaged, or the driver faulty (compare with " TD_PARAM(device) " = cpu)"

tandem_status td_fail_spoilt(const td_spec *spec, uint32_t position, tandem_error *err)
{
    if (spec->layers[0].attention.heads.kv_type != TD_KV_F16)
        return td_fail(err, TANDEM_E_DEVICE, NOT_A_NUMBER "; " OTHER_CAUSES, position);
    return td_fail(err, TANDEM_E_DEVICE,
                   NOT_A_NUMBER
                   ", as it is once a key or value exceeds the 65,504 that an f16 KV "
                   "cache holds; set " TD_PARAM(kv_type) " to q8_0, which holds them. "
                                                         "If that fails too, " OTHER_CAUSES,
                   position);
}
