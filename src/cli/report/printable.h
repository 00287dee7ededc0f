#pragma once

#include "trace/printable.h"

namespace whyhang::cli {

using trace::printable;
using trace::well_formed;

}  // namespace whyhang::cli
