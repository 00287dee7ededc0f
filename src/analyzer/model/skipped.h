#pragma once

#include <string>

namespace whyhang {

// A file that gave no evidence.
struct Skipped {
  std::string name;
  std::string reason;  // goes on from the name
  bool is_damaged = false;
};

}  // namespace whyhang
