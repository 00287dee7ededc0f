// Text as logs come: with any line ending, colour codes, holes of zeros, a byte order mark, or in UTF-16.
#pragma once

#include <functional>
#include <string_view>

#include "analyzer/ingest/byte_stream.h"

namespace whyhang {

bool is_text(std::string_view head);

// Gives each line bare. One that passes the limit comes in pieces.
void for_each_line(ByteStream& stream, const std::function<void(std::string_view)>& use);

// Cleaned likewise, with its line endings.
std::string clean_text(std::string_view text);

}  // namespace whyhang
