// Text as logs come: with any line ending, colour codes, holes of zeros, a byte order mark, or in UTF-16.
#pragma once

#include <functional>
#include <string_view>

#include "analyzer/ingest/io/byte_stream.h"

namespace whyhang {

bool is_text(std::string_view head);

// By its byte order mark.
bool is_utf16(std::string_view head);
// As UTF-8. `bytes` must outlive it.
ByteStream decode_utf16(ByteStream& bytes);

// Gives each line bare. One that passes the limit comes in pieces.
void for_each_line(ByteStream& stream, const std::function<void(std::string_view)>& use);

struct LogLine {
  std::string_view text;
  bool is_folded = false;  // Ray has printed it for several lines that differ only in their numbers
};
// What the job printed, without Docker's JSON around it or Ray's count behind it. It may lie in `scratch`.
LogLine unwrap(std::string_view line, std::string& scratch);

// Cleaned likewise, with its line endings.
std::string clean_text(std::string_view text);
// Its head, cleaned. Empty if that is no text.
std::string text_of_head(ByteStream& bytes);

bool has_json_key(std::string_view text, const std::string& key);

}  // namespace whyhang
