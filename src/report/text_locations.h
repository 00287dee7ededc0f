// A finding's locations, laid out for the text report.
#pragma once

#include <string>
#include <vector>

#include "analyzer/model/finding.h"
#include "report/page.h"

namespace whyhang {

inline constexpr std::size_t kReportWidth = 120;

struct TextLocations {
  std::vector<Row> rows;
  std::vector<Ink> inks;
  std::vector<std::string> others;  // a sentence for each location that has no row
  std::vector<std::string> files;   // the paths that were cut short
};

// The locations that say most get the rows.
TextLocations lay_out_locations(const Finding& finding, std::size_t most_rows);

}  // namespace whyhang
