/* The whole public API. */
#ifndef TANDEM_TANDEM_H
#define TANDEM_TANDEM_H

#include "tandem/chat.h"
#include "tandem/embed.h"
#include "tandem/engine.h"
#include "tandem/hardware.h"
#include "tandem/model.h"
#include "tandem/plan.h"
#include "tandem/status.h"

#endif
