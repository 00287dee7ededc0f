#pragma once

namespace whyhang::cli {

// For a command that fills much memory once and then exits. It saves most of the page faults.
void prefer_huge_pages();

}  // namespace whyhang::cli
