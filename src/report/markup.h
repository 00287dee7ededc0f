#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "report/printable.h"

namespace whyhang {

// The same XML or HTML, spelt so that a CI service finds no "::" or "##[" in it.
std::string markup_without_log_commands(std::string_view markup);
// In ASCII, so that the values stay as they are and yet nothing in them steers a terminal or a CI service.
std::string write_json(const nlohmann::ordered_json& json);

}  // namespace whyhang
