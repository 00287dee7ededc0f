#include "analyzer/ingest/io/text_lines.h"

#include <iconv.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>

#include "analyzer/ingest/io/cursor.h"
#include "analyzer/ingest/io/limits.h"

namespace whyhang {
namespace {

constexpr char kEscape = '\x1b';

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

// A log that was rotated while it was open begins with a hole of zeros.
std::string_view cleaned(std::string_view line, std::string& scratch) {
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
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

bool is_utf16(std::string_view head) { return head.starts_with("\xff\xfe") || head.starts_with("\xfe\xff"); }

ByteStream decode_utf16(ByteStream& bytes) {
  iconv_t opened = iconv_open("UTF-8//IGNORE", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(opened) == -1)
    throw InputError("is UTF-16, which this system's iconv cannot decode; save it as UTF-8");
  return ByteStream([&bytes, decoder = std::shared_ptr<void>(opened, iconv_close), undecoded = std::string(),
                     decoded = std::string()](std::span<char> into) mutable {
    while (decoded.empty()) {
      const std::string_view chunk = bytes.next();
      if (chunk.empty()) break;
      undecoded += chunk;
      decoded.resize(2 * undecoded.size());
      char* from = undecoded.data();
      char* to = decoded.data();
      std::size_t unread = undecoded.size();
      std::size_t room = decoded.size();
      iconv(decoder.get(), &from, &unread, &to, &room);
      undecoded.erase(0, undecoded.size() - unread);
      decoded.resize(decoded.size() - room);
    }
    const std::size_t size = decoded.copy(into.data(), into.size());
    decoded.erase(0, size);
    return size;
  });
}

LogLine unwrap(std::string_view line, std::string& scratch) {
  if (line.starts_with("{\"log\":")) {
    const nlohmann::json record = nlohmann::json::parse(line, nullptr, false);
    if (const auto text = record.find("log"); text != record.end() && text->is_string()) {
      scratch = clean_text(text->get_ref<const std::string&>());
      line = std::string_view(scratch).substr(0, scratch.find_last_not_of("\r\n") + 1);
    }
  }
  constexpr std::string_view kFolded = " [repeated ";
  const std::size_t count = line.find(kFolded);
  Cursor rest(count == std::string_view::npos ? "" : line.substr(count + kFolded.size()));
  const bool is_folded = rest.number() && rest.take("x across cluster]");
  return {is_folded ? line.substr(0, count) : line, is_folded};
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

std::string text_of_head(ByteStream& bytes) { return is_text(bytes.head()) ? clean_text(bytes.head()) : ""; }

bool has_json_key(std::string_view text, const std::string& key) {
  return Cursor(text).after('"' + key + '"').take(":");
}

}  // namespace whyhang
