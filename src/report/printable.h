#pragma once

#include "trace/printable.h"

namespace whyhang {

using trace::printable;
using trace::well_formed;

}  // namespace whyhang
