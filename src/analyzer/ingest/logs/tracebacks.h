// The exceptions that nothing caught. PyTorch puts "[rankN]: " before each of their lines.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "analyzer/ingest/common/observation.h"

namespace whyhang {

struct LoggedException {
  enum class Link : std::uint8_t {
    none,
    chained,   // raised while the one before was handled
    original,  // what a worker raised, which the one before only passes on
  };

  std::string type;
  std::string message;            // its first line
  std::vector<SeenFrame> frames;  // innermost first
  Link link{};
};

class Tracebacks {
 public:
  struct Line {
    bool is_frame = false;  // or the source that is quoted under one
    std::optional<LoggedException> exception;
  };

  // `text` is what follows the rank's prefix.
  Line add_line(std::string_view text, std::int32_t rank);

 private:
  struct Unfinished {
    std::vector<SeenFrame> frames;  // outermost first
    LoggedException::Link link{};
    bool is_open = false;
  };
  std::map<std::int32_t, Unfinished> by_rank_;
};

enum class ErrorSource : std::uint8_t {
  job,
  gloo,
  peer,  // as another backend, the store or a check of PyTorch's across ranks reports it
  signal,
  call_of_any_kind,  // raised inside torch.distributed: by a check of its arguments, or by a backend that is not known
};

ErrorSource source_of(const LoggedException& exception);

// The start of a message, short enough for a report.
std::string shortened_message(std::string_view message);

}  // namespace whyhang
