#include "cli/allocator/allocator.h"

namespace whyhang::cli {

// A sanitizer's allocator lays out its memory itself.
void prefer_huge_pages() {}

}  // namespace whyhang::cli
