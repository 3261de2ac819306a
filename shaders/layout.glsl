/* The weight layout that a pipeline is specialised for. */
layout(constant_id = TD_CONSTANT_KIND) const uint KIND = 0;
layout(constant_id = TD_CONSTANT_BLOCK) const uint BLOCK = 4;
layout(constant_id = TD_CONSTANT_GROUP) const uint GROUP = 0;
layout(constant_id = TD_CONSTANT_LOW_BITS) const uint LOW_BITS = 8;
layout(constant_id = TD_CONSTANT_HIGH_BITS) const uint HIGH_BITS = 0;
layout(constant_id = TD_CONSTANT_ZERO) const uint ZERO = 0;
layout(constant_id = TD_CONSTANT_HAS_MIN) const uint HAS_MIN = 0;
layout(constant_id = TD_CONSTANT_DMIN_AT) const uint DMIN_AT = 0;
layout(constant_id = TD_CONSTANT_SCALES_AT) const uint SCALES_AT = 0;
layout(constant_id = TD_CONSTANT_MINS_AT) const uint MINS_AT = 0;
layout(constant_id = TD_CONSTANT_LOW_AT) const uint LOW_AT = 0;
layout(constant_id = TD_CONSTANT_HIGH_AT) const uint HIGH_AT = 0;
layout(constant_id = TD_CONSTANT_BLOCK_BYTES) const uint BLOCK_BYTES = 0;
