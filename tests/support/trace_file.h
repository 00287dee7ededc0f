// A trace that a test writes through the real writer, and saves for the real reader.
#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <vector>

#include "trace/writer.h"

namespace whyhang::testing {

class TraceFile {
 public:
  explicit TraceFile(std::uint32_t ring_records = 256, std::uint32_t tables_bytes = 1 << 16)
      : TraceFile(trace::make_header(tables_bytes, ring_records)) {}
  TraceFile(const TraceFile&) = delete;
  TraceFile& operator=(const TraceFile&) = delete;
  ~TraceFile() { unlink(path_.c_str()); }

  trace::Writer& writer() { return writer_; }
  trace::Header& header() { return writer_.header(); }
  std::vector<std::byte>& bytes() { return bytes_; }

  const std::filesystem::path& save() {
    // Some file systems flush a file that is truncated and written again.
    std::ofstream(path_, std::ios::app).flush();
    std::ofstream(path_, std::ios::binary | std::ios::in)
        .write(reinterpret_cast<const char*>(bytes_.data()), std::ssize(bytes_));
    if (std::filesystem::file_size(path_) > bytes_.size()) std::filesystem::resize_file(path_, bytes_.size());
    return path_;
  }

 private:
  explicit TraceFile(const trace::Header& header) : bytes_(header.file_bytes()), writer_(bytes_.data(), header) {
    static int count = 0;
    path_ = std::filesystem::temp_directory_path() /
            ("test-" + std::to_string(getpid()) + "-" + std::to_string(++count) + std::string(trace::kExtension));
  }

  std::vector<std::byte> bytes_;
  trace::Writer writer_;
  std::filesystem::path path_;
};

}  // namespace whyhang::testing
