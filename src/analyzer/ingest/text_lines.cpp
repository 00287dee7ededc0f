#include "analyzer/ingest/text_lines.h"

#include <algorithm>

#include "analyzer/ingest/limits.h"

namespace whyhang {
namespace {

constexpr char kEscape = '\x1b';

std::string_view without_byte_order_mark(std::string_view text) {
  for (const std::string_view mark : {"\xef\xbb\xbf", "\xff\xfe", "\xfe\xff"}) {
    if (text.starts_with(mark)) return text.substr(mark.size());
  }
  return text;
}

// All that is looked for is ASCII, so UTF-16 is read by dropping its zeros.
std::string_view cleaned(std::string_view line, std::string& scratch) {
  line = without_byte_order_mark(line);
  const auto holds = [&](char byte) { return line.find(byte) != std::string_view::npos; };
  if (!holds(kEscape) && !holds('\0') && !holds('\xc2')) return line;
  scratch.clear();
  bool is_in_code = false;
  for (const char byte : line) {
    if (byte == '\0') continue;
    if (byte == '\xa0' && scratch.ends_with('\xc2')) {
      scratch.back() = ' ';  // a no-break space, from a web page
    } else if (!is_in_code && byte != kEscape) {
      scratch += byte;
    }
    is_in_code = byte == kEscape || (is_in_code && (byte < '@' || byte == '['));
  }
  return scratch;
}

}  // namespace

bool is_text(std::string_view head) {
  constexpr std::size_t kBytesPerControl = 50;
  const auto is_control = [](unsigned char byte) {
    return byte != 0 && (byte < '\b' || (byte > '\r' && byte < kEscape));
  };
  return static_cast<std::size_t>(std::ranges::count_if(head, is_control)) <= head.size() / kBytesPerControl;
}

void for_each_line(ByteStream& stream, const std::function<void(std::string_view)>& use) {
  std::string unfinished;
  std::string scratch;
  // A progress bar ends its lines with a carriage return alone.
  const auto deliver = [&](std::string_view line) {
    for (line = cleaned(line, scratch); !line.empty();) {
      const std::size_t end = std::min(line.find('\r'), line.size());
      if (end > 0) use(line.substr(0, end));
      line.remove_prefix(std::min(end + 1, line.size()));
    }
  };
  for (std::string_view chunk = stream.next(); !chunk.empty(); chunk = stream.next()) {
    for (std::size_t end = chunk.find('\n'); end != std::string_view::npos; end = chunk.find('\n')) {
      deliver(unfinished.empty() ? chunk.substr(0, end) : std::string_view(unfinished += chunk.substr(0, end)));
      unfinished.clear();
      chunk.remove_prefix(end + 1);
    }
    unfinished += chunk;
    if (unfinished.size() > kLongestLogLine) {
      const std::size_t end = std::min(unfinished.rfind('\r'), unfinished.size() - 1) + 1;
      deliver(std::string_view(unfinished).substr(0, end));
      unfinished.erase(0, end);
    }
  }
  deliver(unfinished);
}

std::string clean_text(std::string_view text) {
  std::string scratch;
  return std::string(cleaned(text, scratch));
}

}  // namespace whyhang
