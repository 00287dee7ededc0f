// The grammar of a line, as a regular expression with `kGroups` groups. Cursor is quicker where a marker is enough.
#pragma once

#include <re2/re2.h>

#include <array>

#include "analyzer/ingest/io/cursor.h"
#include "analyzer/model/invariant.h"

namespace whyhang {

template <std::size_t kGroups = 0>
class Pattern {
 public:
  // It matches bytes, since a log need not be UTF-8.
  explicit Pattern(const char* expression) : expression_(expression, RE2::Latin1) {
    WHYHANG_ASSERT(expression_.NumberOfCapturingGroups() == kGroups);
  }

  // The groups of the first match. One that takes no part in it is empty.
  std::optional<std::array<Cursor, kGroups>> find(std::string_view text) const {
    std::array<re2::StringPiece, kGroups + 1> pieces;
    if (!expression_.Match(text, 0, text.size(), RE2::UNANCHORED, pieces.data(), pieces.size())) return std::nullopt;
    std::array<Cursor, kGroups> groups;
    for (std::size_t index = 0; index < kGroups; ++index)
      groups[index] = Cursor({pieces[index + 1].data(), pieces[index + 1].size()});
    return groups;
  }
  // The first group, which is empty if there is no match.
  Cursor group_in(std::string_view text) const { return find(text).value_or(std::array<Cursor, kGroups>{}).front(); }

 private:
  RE2 expression_;
};

}  // namespace whyhang
