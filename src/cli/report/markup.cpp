#include "cli/report/markup.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "cli/report/printable.h"

namespace whyhang::cli {

std::string well_formed(std::string_view text) {
  std::string result = printable(text);
  if (std::ranges::all_of(result, [](unsigned char byte) { return byte < 0x80; })) return result;
  using Json = nlohmann::ordered_json;
  result = Json::parse(Json(result).dump(-1, ' ', false, Json::error_handler_t::replace)).get<std::string>();
  for (const std::string_view banned_in_xml : {"\uFFFE", "\uFFFF"}) {
    for (std::size_t at = 0; (at = result.find(banned_in_xml, at)) != std::string::npos;)
      result.replace(at, banned_in_xml.size(), "\uFFFD");
  }
  return result;
}

std::string escape_markup(std::string_view text) {
  std::string result;
  for (const char letter : well_formed(text)) {
    switch (letter) {
      case '&': result += "&amp;"; break;
      case '<': result += "&lt;"; break;
      case '>': result += "&gt;"; break;
      case '"': result += "&quot;"; break;
      default: result += letter;
    }
  }
  return result;
}

std::string escape_markup_lines(std::string_view text) {
  std::string result;
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);) result += escape_markup(line) + "\n";
  return result;
}

}  // namespace whyhang::cli
