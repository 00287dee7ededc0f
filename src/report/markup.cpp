#include "report/markup.h"

#include <nlohmann/json.hpp>
#include <sstream>

namespace whyhang {

std::string escape_markup(std::string_view text) {
  std::string result;
  for (const char letter : well_formed(text)) {
    switch (letter) {
      case '&': result += "&amp;"; break;
      case '<': result += "&lt;"; break;
      case '>': result += "&gt;"; break;
      case '"': result += "&quot;"; break;
      case ':': result += result.ends_with(':') ? "&#58;" : ":"; break;  // a log takes "::" for a command
      default: result += letter;
    }
  }
  return trace::without_log_commands(result, "&#35;");
}

std::string escape_markup_lines(std::string_view text) {
  std::string result;
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);) result += escape_markup(line) + "\n";
  return result;
}

std::string write_json(const nlohmann::ordered_json& json) {
  const std::string text = json.dump(2, ' ', true, nlohmann::ordered_json::error_handler_t::replace);
  return trace::without_log_commands(text, "\\u0023") + "\n";
}

}  // namespace whyhang
