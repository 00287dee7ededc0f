#pragma once

#include "interpose/loader/redirection.h"

namespace whyhang::interpose::mpi {

extern constinit Redirection redirection;

}  // namespace whyhang::interpose::mpi
