// Walks the calling thread's own Python frames without the GIL. That is safe because only this thread changes them,
// and they keep their code objects alive.
#pragma once

#include <cstdint>
#include <string>

#include "interpose/core/python_layouts.h"

namespace whyhang::interpose {

class PythonFrame {
 public:
  // None in a thread without Python, or with a Python whose layout is unknown.
  static PythonFrame innermost();

  explicit operator bool() const { return frame_ != nullptr; }
  PythonFrame caller() const;

  // Code objects are freed and their addresses reused, so these mix in what tells one from its successor.
  std::uint64_t code_key() const;
  std::uint64_t line_key() const;

  std::string file() const;
  std::string function() const;
  std::uint32_t line() const;

 private:
  PythonFrame(const PythonLayout* layout, const char* frame);
  const char* code() const;
  int instruction_offset() const;

  const PythonLayout* layout_;
  const char* frame_;
};

bool is_only_python_thread();

}  // namespace whyhang::interpose
