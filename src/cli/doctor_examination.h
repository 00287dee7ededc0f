// Runs a probe under the library, and keeps what it said and what was recorded of it.
//
// A probe writes lines of the form `@name value`. It tells `trying PART` before each step, and `PART_error` if that
// failed.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/options.h"
#include "trace/reader.h"

namespace whyhang::cli {

struct Examination {
  std::map<std::string, std::string> facts;
  std::vector<std::string> library_lines;  // what the library said on stderr
  std::string bad_end;                     // how the probe ended, unless it ran to its end and exited well
  std::optional<trace::Trace> trace;

  bool has(const std::string& name) const { return facts.contains(name); }
  std::string fact(const std::string& name) const { return has(name) ? facts.at(name) : ""; }
};

// The command is a Python, or empty for the native probe. It leaves nothing behind in the folder.
Examination examine(const JobOptions& options);

}  // namespace whyhang::cli
