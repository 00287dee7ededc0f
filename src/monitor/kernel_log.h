// The Xid and out-of-memory lines that this machine's kernel logs while a job runs. They are kept beside the traces,
// where the watcher on any node finds them, and `analyze` later.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "analyzer/ingest/logs/log_statement.h"
#include "analyzer/ingest/trace/trace_files.h"
#include "trace/private_files.h"

namespace whyhang {

// Does nothing where the user may not read the kernel's log.
class KernelLog {
 public:
  KernelLog(const std::filesystem::path& directory, const std::string& invocation);

  void save_news();

 private:
  trace::Descriptor source_;
  std::filesystem::path path_;
  std::string saved_;
};

// Those that the job's invocations have saved.
std::vector<LoggedRun> read_kernel_logs(const TraceFiles& files);

}  // namespace whyhang
