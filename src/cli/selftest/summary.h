// The selftest's report.
#pragma once

#include "cli/selftest/checks.h"

namespace whyhang::cli::selftest {

struct Row {
  std::string_view name;
  Result result;
  double seconds = 0;
};

struct Summary {
  Machine machine;
  std::vector<Row> rows;

  std::size_t count(Status status) const;
};

std::string_view name_of(Status status);
std::string as_table(const Summary& summary);
std::string as_json(const Summary& summary);

}  // namespace whyhang::cli::selftest
