#include "report/markup.h"

#include <nlohmann/json.hpp>

namespace whyhang {

std::string markup_without_log_commands(std::string_view markup) {
  std::string result;
  for (const char letter : markup) result += letter == ':' && result.ends_with(':') ? "&#58;" : std::string(1, letter);
  return trace::without_log_commands(result, "&#35;");
}

std::string write_json(const nlohmann::ordered_json& json) {
  const std::string text = json.dump(2, ' ', true, nlohmann::ordered_json::error_handler_t::replace);
  return trace::without_log_commands(text, "\\u0023") + "\n";
}

}  // namespace whyhang
