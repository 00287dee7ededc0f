// This header defines them.
#include <mimalloc-new-delete.h>
