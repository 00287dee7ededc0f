#pragma once

#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <string>

#include "report/page.h"

namespace whyhang::cli {

// One line on a terminal, which appears only if the work takes a while and leaves nothing behind.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (is_shown_) std::fputs("\r\x1b[K", stderr);
  }

  void show(const std::string& text) {
    const auto now = std::chrono::steady_clock::now();
    if (!is_terminal_ || now - last_change_ < kPeriod) return;
    std::fputs(("\r\x1b[K" + printable(text)).c_str(), stderr);
    last_change_ = now;
    is_shown_ = true;
  }

 private:
  static constexpr std::chrono::milliseconds kPeriod{200};

  bool is_terminal_ = isatty(STDERR_FILENO) != 0;
  bool is_shown_ = false;
  std::chrono::steady_clock::time_point last_change_ = std::chrono::steady_clock::now();
};

}  // namespace whyhang::cli
