// Holds the traces that came out of archives and logs, since traces are read from files.
#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <string>

#include "analyzer/ingest/io/byte_stream.h"

namespace whyhang {

class ScratchFolder {
 public:
  ScratchFolder() = default;
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  // For any thread. Throws InputError.
  std::filesystem::path save(ByteStream& bytes, const std::string& name);
  // The name under which the user knows a file.
  std::string name_of(const std::filesystem::path& path) const;

 private:
  std::mutex mutex_;
  std::filesystem::path folder_;  // made on first use
  std::map<std::filesystem::path, std::string> names_;
};

}  // namespace whyhang
