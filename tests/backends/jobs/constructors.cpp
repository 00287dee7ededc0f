// Three libraries, by LEVEL, each of which needs the one before. The first calls dlsym from its constructor.
#include <dlfcn.h>
#include <mpi.h>

#include <cstdlib>

extern "C" bool is_first_ready;

namespace {

[[gnu::constructor]] void start() {
#if LEVEL == 0
  is_first_ready = dlsym(RTLD_DEFAULT, "an_optional_feature") == nullptr;
#else
  if (!is_first_ready) std::abort();
#endif
}

}  // namespace

#if LEVEL == 0
bool is_first_ready = false;
#else
int meet() { return MPI_Barrier(MPI_COMM_WORLD); }
#endif
