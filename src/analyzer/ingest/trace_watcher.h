// Reads the traces of a job, again and again. Comparing a read with the one before shows who is alive and which waits
// last.
#pragma once

#include <filesystem>
#include <map>

#include "analyzer/ingest/process_trace.h"
#include "analyzer/ingest/trace_files.h"
#include "analyzer/model/job.h"

namespace whyhang {

class TraceWatcher {
 public:
  // Throws trace::ReadError.
  Job read(const JobFiles& files);

 private:
  std::map<std::filesystem::path, Sighting> sightings_;
};

}  // namespace whyhang
