#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "report/printable.h"

namespace whyhang {

// One line as text or as a quoted attribute of XML or HTML.
std::string escape_markup(std::string_view text);
// The same, but line breaks are kept.
std::string escape_markup_lines(std::string_view text);
// In ASCII, so that the values stay as they are and yet nothing in them steers a terminal or a CI service.
std::string write_json(const nlohmann::ordered_json& json);

}  // namespace whyhang
