#pragma once

#include "interpose/loader/redirection.h"

namespace whyhang::interpose::oneccl {

extern constinit Redirection redirection;

}  // namespace whyhang::interpose::oneccl
