#pragma once

#include <string>
#include <string_view>

namespace whyhang::cli {

// Printable, and with U+FFFD for whatever is not UTF-8.
std::string well_formed(std::string_view text);
// One line as text or as a quoted attribute of XML or HTML.
std::string escape_markup(std::string_view text);
// The same, but line breaks are kept.
std::string escape_markup_lines(std::string_view text);

}  // namespace whyhang::cli
